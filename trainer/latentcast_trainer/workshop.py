"""Making the networks of a run: new, warm-started or frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch

from latentcast.contract.manifest import Blueprint, Manifest, Role
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.space import Channel, Space
from latentcast.errors import InputError
from latentcast.fields import Field
from latentcast.grids import Grid
from latentcast.inputs import Archive
from latentcast.models import build, family
from latentcast.nn.roles import Network
from latentcast.runtime.loading import load_network
from latentcast.store import Store
from latentcast_trainer.assembly import Member
from latentcast_trainer.config import Config
from latentcast_trainer.datasets import Array, Datasets, require_fields
from latentcast_trainer.splits import Period
from latentcast_trainer.statistics import channels_for, moments, normalised, read_static
from latentcast_trainer.transplant import transplant


@dataclass
class Workshop:
    config: Config
    store: Store
    base: Pipeline | None
    data: Datasets
    period: Period
    """The training dates, on which all statistics are measured."""

    def __post_init__(self) -> None:
        self.model = self.config.model
        self._means: dict[tuple[Grid, tuple[Channel, ...]], Array] = {}
        parts = self.base.manifests.values() if self.base else ()
        self._known = {channel.field: channel for part in parts for channel in part.fields}

    def channels(
        self, archive: Archive, fields: Sequence[Field], grid: Grid, purpose: str
    ) -> tuple[Channel, ...]:
        require_fields(archive, fields, purpose)
        longest = max(self.base.processors) if self.base else self.config.step
        window = self.config.data.window or longest
        channels = channels_for(archive, fields, grid, self.period, window, self._known)
        self._known |= {channel.field: channel for channel in channels}
        return channels

    def architecture(self, like: Manifest | None) -> tuple[str, dict[str, Any]]:
        """The configured architecture and settings, over those of the part that it is `like`."""
        chosen = dict(self.model)
        name = chosen.pop("architecture", like and like.architecture)
        if not name:
            raise InputError("Choose a model, such as model=small.")
        inherited = like.settings if like and like.architecture == name else {}
        return name, family(name).complete(inherited | chosen)

    def frozen(self, part: Manifest) -> Member:
        return Member(load_network(self.store, part.part).requires_grad_(False), part)

    def trainable(
        self,
        label: str,
        role: Role,
        space: Space,
        like: Manifest | None,
        *,
        warm: bool,
        grid: Grid | None = None,
        fields: tuple[Channel, ...] = (),
        step: timedelta | None = None,
        rim: int = 0,
    ) -> Member:
        """A part with the settings of the one that it is `like` and, if `warm`, its weights."""
        architecture, settings = self.architecture(like)
        if rim:
            settings = family(architecture).complete(settings | self.config.boundary.model)
        implied = family(architecture).space(space.id, settings, space.grid, space.anchor)
        if implied.tensors != space.tensors:
            raise InputError(
                "These model settings change the latent's shape or dtype, so they cannot join "
                "the base's space. Keep the base's, or use pretrain."
            )
        grid = grid or space.grid
        old = load_network(self.store, like.part) if like else None
        static = self._static(grid, old) if fields else {}
        network = build(
            Blueprint(
                role=role,
                architecture=architecture,
                settings=settings,
                space=space,
                grid=grid,
                fields=fields,
                static=tuple(static),
                step=step,
                rim=rim,
            )
        )
        for key, plane in network.static_fields().items():
            plane.copy_(torch.tensor(static[key]))
        name = f"{self.config.name}-{label}"
        warm = warm and like is not None and like.architecture == architecture
        if old and warm:
            transplant(old, network, name)
        return Member(network, like if warm else None, name)

    def _static(self, grid: Grid, old: Network | None) -> Mapping[str, Array]:
        """The configured static fields, over those that `old` has on the same grid."""
        planes: dict[str, Array] = {}
        if old and old.blueprint.grid == grid:
            planes |= {name: plane.numpy() for name, plane in old.static_fields().items()}
        if self.config.data.static:
            planes |= read_static(Archive.open(self.config.data.static), grid)
        if self.config.data.mean_as_static:
            truth = self.data.truth
            held = tuple(c for c in self._known.values() if truth.availability(c.field))
            if (grid, held) not in self._means:
                self._means[grid, held] = moments(truth, held, grid, self.period)[0]
            for channel, mean in zip(held, self._means[grid, held], strict=True):
                name = f"mean of {channel.field}"
                planes.setdefault(name, normalised(mean, grid, name))
        return planes
