"""Latents between torch and the wire."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from latentcast.contract.latent import Latent
from latentcast.contract.pipeline import Pipeline
from latentcast.runtime.raw import from_bytes, to_bytes
from latentcast.wire.chunks import Piece
from latentcast.wire.streams import latent_forms, receive_latents, send_latent


def write_latents(pipeline: Pipeline, latents: Iterable[Latent[Tensor]]) -> Iterator[bytes]:
    """Tensors that are not stepped go with the first latent only."""
    for index, latent in enumerate(latents):
        raw = {
            name: to_bytes(latent.tensors[name])
            for name in latent_forms(pipeline, latent.header, whole=index == 0)
        }
        yield from send_latent(pipeline, Latent(latent.header, raw))


def read_latents(
    pipeline: Pipeline, pieces: Iterable[Piece], device: torch.device
) -> Iterator[Latent[Tensor]]:
    """Whole latents on `device`. What came only once is moved there only once."""
    tensors: dict[str, Tensor] = {}
    for latent in receive_latents(pipeline, pieces):
        tensors |= {name: x.to(device) for name, x in from_bytes(pipeline, latent).items()}
        yield Latent(latent.header, dict(tensors))
