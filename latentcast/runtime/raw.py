"""Latents as bytes and back, with no cast, and no copy on a CPU."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from latentcast.contract.latent import Latent
from latentcast.contract.pipeline import Pipeline


def to_bytes(tensor: Tensor) -> NDArray[np.uint8]:
    return tensor.cpu().reshape(-1).view(torch.uint8).numpy()


def from_bytes(pipeline: Pipeline, latent: Latent[NDArray[np.uint8]]) -> dict[str, Tensor]:
    specs, members = pipeline.tensors(latent.header), len(latent.header.members)
    return {
        name: torch.from_numpy(raw)
        .view(getattr(torch, specs[name].dtype))
        .view(members, *specs[name].shape)
        for name, raw in latent.tensors.items()
    }
