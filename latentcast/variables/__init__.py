"""The variables that Latentcast knows: their names, units and physical ranges."""

from latentcast.variables.ranges import check_values
from latentcast.variables.table import (
    GRAVITY,
    VARIABLES,
    WINDS,
    GribCode,
    Variable,
    canonical_name,
    known_name,
    variable,
)

__all__ = [
    "GRAVITY",
    "VARIABLES",
    "WINDS",
    "GribCode",
    "Variable",
    "canonical_name",
    "check_values",
    "known_name",
    "variable",
]
