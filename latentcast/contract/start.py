"""The fields that a forecast starts from, as its encoders read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Start:
    init_time: datetime
    values: Mapping[str, NDArray[np.float32]]
    """By encoder digest: `(member, field, rows, columns)` on its grid, in SI units.

    A boundary encoder's are `(member, step, field, rim point)`.
    """
