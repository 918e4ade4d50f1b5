"""Encode, advance and decode, each checking what it is given against the pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

import torch
from torch import Tensor

from latentcast.contract.latent import Latent, LatentHeader
from latentcast.contract.manifest import Manifest
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.start import Start
from latentcast.errors import InputError
from latentcast.frames import Frame
from latentcast.nn.roles import blend
from latentcast.plan import Plan, walk
from latentcast.runtime.admission import admit, clock_of
from latentcast.runtime.decoding import Decoding
from latentcast.runtime.loading import NetworkCache
from latentcast.store import Store
from latentcast.times import format_time
from latentcast.variables import check_values


class Engine:
    """Holds weights and nothing of any forecast, so threads may share it."""

    def __init__(
        self, store: Store, device: str | None = None, precision: str | None = None
    ) -> None:
        self.store = store
        self.networks = NetworkCache(store, device, precision)

    def forecast(self, plan: Plan, start: Start) -> Iterator[Frame]:
        self.store.require_vouched(plan.pipeline, plan.routes(start.values))
        latents = self.advance(plan.pipeline, self.encode(plan.pipeline, start), plan.visits)
        return self.decode(plan, latents)

    @torch.inference_mode()
    def encode(self, pipeline: Pipeline, start: Start) -> Latent[Tensor]:
        weights = pipeline.blend(start.values)
        header = LatentHeader(
            space=pipeline.space.id,
            area=pipeline.space.grid,
            init_time=start.init_time,
            encoders=weights,
        )
        latents = []
        for encoder in (pipeline.manifests[digest] for digest in weights):
            _check_start(encoder, start, len(header.members))
            values = torch.tensor(start.values[encoder.digest], device=self.networks.device)
            latents.append(self.networks.get(encoder)(values.contiguous(), clock_of(header)))
        return Latent(header, blend(pipeline.space, latents, list(weights.values())))

    def advance(
        self, pipeline: Pipeline, latent: Latent[Tensor], leads: Sequence[timedelta]
    ) -> Iterator[Latent[Tensor]]:
        """The latent at each of the rising `leads` from its start. It stays on the device."""

        @torch.inference_mode()
        def step(current: Latent[Tensor], _: timedelta, size: timedelta) -> Latent[Tensor]:
            processor = pipeline.processors[size]
            tensors = self.networks.get(processor)(current.tensors, clock_of(current.header))
            return Latent(current.header.stepped(processor.digest, size), tensors)

        if list(leads) != sorted(set(leads)):
            raise InputError("Leads must rise, with none repeated.")
        ahead = [lead - latent.header.lead for lead in leads]
        return walk(admit(pipeline, latent, self.networks.device), ahead, pipeline.processors, step)

    def decode(self, plan: Plan, latents: Iterable[Latent[Tensor]]) -> Iterator[Frame]:
        """Frames for `plan.leads`, from the latents at `plan.visits`."""
        decoding = self.decoding(plan)
        yield from filter(None, map(decoding.take, latents))
        decoding.finish()

    def decoding(self, plan: Plan) -> Decoding:
        """The same, for a caller that is handed the latents one at a time."""
        return Decoding(plan, self.store, self.networks)


def _check_start(encoder: Manifest, start: Start, members: int) -> None:
    values = start.values[encoder.digest]
    shape = (members, len(encoder.fields), *encoder.grid.shape)
    if values.shape != shape or values.dtype != "float32":
        raise InputError(
            f"{encoder.ref} reads float32 of shape {shape}, not {values.dtype} of {values.shape}."
        )
    for index, channel in enumerate(encoder.fields):
        check_values(
            channel.field, values[:, index], f"the input at {format_time(start.init_time)}"
        )
