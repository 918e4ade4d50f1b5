"""Networks joined end to end on batches of starts, for training and scoring."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from torch import Tensor

from latentcast.contract.space import BOUNDARY, Channel, Space
from latentcast.nn.forcings import Clock
from latentcast.nn.roles import Network, Tensors, blend, lay_boundary
from latentcast.plan import walk


@dataclass(frozen=True)
class Chain:
    space: Space
    encoders: Mapping[str, Network]
    """By source."""
    weights: Mapping[str, float]
    processors: Mapping[timedelta, Network]
    decoders: Sequence[Network]
    boundaries: Sequence[Network] = ()

    @property
    def outputs(self) -> list[Channel]:
        return [channel for decoder in self.decoders for channel in decoder.blueprint.fields]

    def encode(self, inputs: Mapping[str, Tensor], clock: Clock) -> Tensors:
        """The blend of whichever sources are given."""
        sources = sorted(inputs)
        total = sum(self.weights[source] for source in sources)
        latents = [self.encoders[source](inputs[source], clock) for source in sources]
        weights = [self.weights[source] / total for source in sources]
        return blend(self.space, latents, weights, [self.encoders[s].coverage() for s in sources])

    def rollout(
        self,
        latent: Tensors,
        clock: Clock,
        leads: Sequence[timedelta],
        boundary: tuple[int, Tensor] | None = None,
    ) -> Iterator[list[Tensor]]:
        """What each decoder gives at each of the rising `leads`.

        `boundary` is the index of one of `boundaries`, and its rim fields.
        """
        if boundary:
            latent = {**latent, BOUNDARY: boundary[1]}

        def advance(state: Tensors, at: timedelta, step: timedelta) -> Tensors:
            if boundary and step == max(self.processors):
                encoder = self.boundaries[boundary[0]]
                state = lay_boundary(state, encoder, at // step, clock.after(at + step))
            return self.processors[step](state, clock.after(at))

        for lead, state in zip(leads, walk(latent, leads, self.processors, advance), strict=True):
            yield [decoder(state, clock.after(lead)) for decoder in self.decoders]
