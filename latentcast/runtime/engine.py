"""Encode, advance and decode, each checking what it is given against the pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

import torch
from torch import Tensor

from latentcast.contract.latent import Boundary, Latent, LatentHeader
from latentcast.contract.manifest import Manifest
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.space import BOUNDARY
from latentcast.contract.start import Start
from latentcast.errors import InputError
from latentcast.frames import Frame
from latentcast.nn.roles import blend, lay_boundary
from latentcast.plan import Plan, walk
from latentcast.runtime.admission import admit, clock_of
from latentcast.runtime.decoding import Decoding
from latentcast.runtime.loading import NetworkCache
from latentcast.store import Store
from latentcast.times import format_duration, format_time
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
        weights, device = pipeline.blend(start.values), self.networks.device
        boundary, carried = None, {}
        if encoder := pipeline.boundary_among(start.values):
            rim = start.values[encoder.digest]
            boundary = Boundary(encoder=encoder.digest, steps=max([1, *rim.shape[1:2]]))
            _check_values(encoder, start, (1, *pipeline.boundary_shape(boundary)), "boundary")
            carried[BOUNDARY] = torch.tensor(rim, device=device).contiguous()
        header = LatentHeader(
            space=pipeline.space.id,
            area=pipeline.space.grid,
            init_time=start.init_time,
            encoders=weights,
            boundary=boundary,
        )
        latents, coverages = [], []
        for encoder in (pipeline.manifests[digest] for digest in weights):
            _check_values(encoder, start, (1, len(encoder.fields), *encoder.grid.shape), "input")
            network = self.networks.get(encoder)
            values = torch.tensor(start.values[encoder.digest], device=device).contiguous()
            latents.append(network(values, clock_of(header)))
            coverages.append(network.coverage())
        tensors = blend(pipeline.space, latents, list(weights.values()), coverages)
        return Latent(header, {**tensors, **carried})

    def advance(
        self, pipeline: Pipeline, latent: Latent[Tensor], leads: Sequence[timedelta]
    ) -> Iterator[Latent[Tensor]]:
        """The latent at each of the rising `leads` from its start. It stays on the device."""

        @torch.inference_mode()
        def step(current: Latent[Tensor], _: timedelta, size: timedelta) -> Latent[Tensor]:
            processor, header, tensors = pipeline.processors[size], current.header, current.tensors
            if header.boundary and size == longest:
                encoder = self.networks.get(pipeline.manifests[header.boundary.encoder])
                tensors = lay_boundary(
                    tensors, encoder, header.lead // size, clock_of(header).after(size)
                )
            tensors = self.networks.get(processor)(tensors, clock_of(header))
            return Latent(header.stepped(processor.digest, size), tensors)

        if list(leads) != sorted(set(leads)):
            raise InputError("Leads must rise, with none repeated.")
        longest, boundary = max(pipeline.processors), latent.header.boundary
        if boundary and leads and leads[-1] // longest > boundary.steps:
            raise InputError(
                f"The boundary ends at {format_duration(boundary.steps * longest)}, before the "
                f"lead {format_duration(leads[-1])}. Give a longer one, or shorten the lead."
            )
        at = latent.header.lead
        if at % longest and leads and leads[-1] // longest > at // longest:
            raise InputError(
                f"A latent at {format_duration(at)} is on a branch of short steps, which ends at "
                f"{format_duration(at - at % longest + longest)}. "
                f"Go on from one at a multiple of {format_duration(longest)}."
            )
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


def _check_values(encoder: Manifest, start: Start, shape: tuple[int, ...], what: str) -> None:
    values = start.values[encoder.digest]
    if values.shape != shape or values.dtype != "float32":
        raise InputError(
            f"{encoder.ref} reads float32 of shape {shape}, not {values.dtype} of {values.shape}."
        )
    where = f"the {what} at {format_time(start.init_time)}"
    for index, channel in enumerate(encoder.fields):
        check_values(channel.field, values[:, :, index] if encoder.rim else values[:, index], where)
