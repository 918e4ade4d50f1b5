"""Names for the two-dimensional fields that models read and write."""

from typing import Literal, NamedTuple, Self

from latentcast.errors import InputError
from latentcast.schema import Schema
from latentcast.times import Duration

Reduction = Literal["sum", "mean", "min", "max"]


class Field(NamedTuple):
    """A variable, under its ERA5 NetCDF name, on a pressure level in hPa or with no level."""

    variable: str
    level: float | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `msl` or `vo@850`."""
        variable, at, level = text.partition("@")
        try:
            return cls(variable, float(level) if at else None)
        except ValueError:
            raise InputError(f"Cannot read the field {text!r}. Write msl or vo@850.") from None

    def __str__(self) -> str:
        return self.variable if self.level is None else f"{self.variable}@{self.level:g}"


class Quantity(Schema):
    """A field with its units and, if it is accumulated or an extreme, its time window.

    The window ends at the valid time, and `reduction` says how it is summarised.
    """

    variable: str
    level: float | None = None
    units: str
    window: Duration | None = None
    reduction: Reduction | None = None

    @property
    def field(self) -> Field:
        return Field(self.variable, self.level)
