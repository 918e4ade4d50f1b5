"""What a component says about itself."""

from typing import Annotated, Any, Literal

import pydantic

from latentcast.contract.space import Channel, Digest, Space
from latentcast.fields import Field
from latentcast.grids import Grid
from latentcast.schema import Schema
from latentcast.times import Duration, Time

FORMAT = 1

NAME_PATTERN = r"[a-z0-9][a-z0-9_.-]{0,99}"
Name = Annotated[str, pydantic.StringConstraints(pattern=f"^{NAME_PATTERN}$")]
Ref = Annotated[str, pydantic.StringConstraints(pattern=f"^{NAME_PATTERN}@[1-9][0-9]{{0,8}}$")]
Role = Literal["encoder", "processor", "decoder"]


class Blueprint(Schema):
    """All that it takes to build a component's network, short of its weights."""

    role: Role
    architecture: str
    settings: dict[str, Any]
    space: Space
    grid: Grid
    """The grid that an encoder reads or a decoder writes; the space's for a processor."""
    fields: tuple[Channel, ...] = ()
    static: tuple[str, ...] = ()
    """Names of the static fields that are stored with the weights."""
    masked: tuple[str, ...] = ()
    """A decoder's fields that had no truth at some points, where it therefore gives NaN."""
    step: Duration | None = None
    rim: pydantic.NonNegativeInt = 0
    """For a boundary encoder: it reads only this many points along each edge of its grid."""

    @property
    def is_regional(self) -> bool:
        """Whether its grid leaves out some of its space's area."""
        return not self.grid.spans(self.space.grid)


class Score(Schema):
    """Area-weighted RMSE in the field's units, beside that of holding the start unchanged."""

    variable: str
    level: float | None = None
    lead: Duration
    rmse: float
    persistence: float
    baselines: dict[str, float] = pydantic.Field(default_factory=dict)
    interval: tuple[float, float] | None = None
    """The 95% block-bootstrap interval of `rmse`."""

    @property
    def field(self) -> Field:
        return Field(self.variable, self.level)


class Training(Schema):
    run: str
    """Shared by the parts that one run trained."""
    frozen: tuple[Digest, ...] = ()
    """The parts that took part in that run unchanged."""
    recipe: str = ""
    data: str = ""
    periods: tuple[tuple[Time, Time], ...] = ()
    """First and last valid times trained on, by this run or those it built on."""
    validated: tuple[tuple[Time, Time], ...] = ()
    """The same for the dates on which they chose their weights."""
    scores: tuple[Score, ...] = ()
    """On the validation dates."""
    test_scores: tuple[Score, ...] = ()


class Part(Schema):
    """Names one component. The digest is its identity; `ref` says where to look for it."""

    ref: Ref
    digest: Digest


class Manifest(Blueprint):
    format: int = FORMAT
    name: Name
    version: pydantic.PositiveInt
    training: Training
    weights: Digest
    digest: Digest
    """Over every other entry as stored, and so over the weights too."""

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def part(self) -> Part:
        return Part(ref=self.ref, digest=self.digest)

    def belongs_to(self, space: Space) -> bool:
        return self.space.id == space.id or self.digest in space.admitted
