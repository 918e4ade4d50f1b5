"""Model families. A manifest names a registered architecture, never a Python path."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from latentcast.contract.manifest import Blueprint, Role
from latentcast.contract.space import Channel, Space
from latentcast.errors import NotFoundError
from latentcast.grids import Grid
from latentcast.nn.roles import Network

ENTRY_POINT_GROUP = "latentcast.architectures"

_BUILT_IN = {"weathermesh": "latentcast.models.weathermesh:FAMILY"}


@dataclass(frozen=True)
class Family:
    """What an architecture registers."""

    networks: Mapping[Role, Callable[[Blueprint], Network]]
    complete: Callable[[Mapping[str, Any]], dict[str, Any]]
    """Checks settings and spells out the defaults, so that a manifest never depends on them."""
    space: Callable[[str, Mapping[str, Any], Grid, Sequence[Channel]], Space]
    """A new space, from its id, the settings, its grid and the fields that could anchor it."""
    sizes: Callable[[Grid, Sequence[Channel]], Iterable[dict[str, Any]]]
    """Settings that suit a grid and its fields, from the smallest up."""


@cache
def family(architecture: str) -> Family:
    if architecture in _BUILT_IN:
        return EntryPoint(architecture, _BUILT_IN[architecture], ENTRY_POINT_GROUP).load()
    registered = entry_points(group=ENTRY_POINT_GROUP)
    if architecture not in registered.names:
        known = ", ".join(sorted({*_BUILT_IN, *registered.names}))
        raise NotFoundError(
            f"The architecture {architecture!r} is not installed; these are: {known}. "
            "Install the package that provides it."
        )
    return registered[architecture].load()


def build(blueprint: Blueprint) -> Network:
    """A network with fresh weights."""
    return family(blueprint.architecture).networks[blueprint.role](blueprint)
