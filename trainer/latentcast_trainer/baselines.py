"""What a trained pipeline has to beat: the training mean, and a local linear model."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentcast.contract.space import Channel
from latentcast.errors import LimitError
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive
from latentcast_trainer.datasets import Array
from latentcast_trainer.splits import Period

_REACH = (3, 6)
_STENCIL = (2 * _REACH[0] + 1) * (2 * _REACH[1] + 1)
_MAX_FIELDS, _MAX_POINTS, _MAX_PAIRS = 8, 50_000, 400
_RIDGE_PER_DAY = 4e-3


class LinearBaseline:
    """Ridge regression on the anomalies of the 7 x 13 points round each one, by row and lead."""

    def __init__(
        self,
        truth: Archive,
        channels: Sequence[Channel],
        grid: LatLonGrid,
        period: Period,
        mean: Array,
    ) -> None:
        self._truth, self._channels, self._grid = truth, channels, grid
        self._times = period.within(truth.times(channels))
        self._mean = torch.from_numpy(mean)
        self._scale = torch.tensor([channel.std for channel in channels])[:, None, None]
        self._fits: dict[timedelta, Tensor] = {}

    @staticmethod
    def require_affordable(channels: Sequence[Channel], grid: LatLonGrid) -> None:
        if len(channels) > _MAX_FIELDS or grid.rows * grid.columns > _MAX_POINTS:
            raise LimitError(
                f"The linear baseline takes up to {_MAX_FIELDS} fields on {_MAX_POINTS:,} points. "
                "Set scoring.linear=false."
            )

    def __call__(self, start: Array, lead: timedelta) -> Array:
        if lead not in self._fits:
            self._fits[lead] = self._fit(lead)
        anomaly = (self._stencils(self._anomaly(start)) @ self._fits[lead]).permute(2, 0, 1)
        return (anomaly * self._scale + self._mean).numpy()

    def _anomaly(self, values: Array) -> Tensor:
        return ((torch.from_numpy(values) - self._mean) / self._scale).nan_to_num()

    def _stencils(self, anomaly: Tensor) -> Tensor:
        """`(rows, columns, predictors)`"""
        north, east = _REACH
        x = F.pad(anomaly, (0, 0, north, north), "replicate")
        x = F.pad(x, (east, east, 0, 0), "circular" if self._grid.wraps else "replicate")
        return x.unfold(1, 2 * north + 1, 1).unfold(2, 2 * east + 1, 1).movedim(0, 2).flatten(2)

    def _fit(self, lead: timedelta) -> Tensor:
        known = set(self._times)
        starts = [time for time in self._times if time + lead in known]
        picks = np.random.default_rng(0).permutation(len(starts))[:_MAX_PAIRS]
        size, rows = len(self._channels) * _STENCIL, self._grid.rows
        xx, xy = torch.zeros(rows, size, size), torch.zeros(rows, size, len(self._channels))
        for start in (starts[index] for index in picks):
            before, after = (
                self._anomaly(self._truth.read(self._channels, t, self._grid, allow_missing=True))
                for t in (start, start + lead)
            )
            x = self._stencils(before)
            xx.baddbmm_(x.mT, x)
            xy.baddbmm_(x.mT, after.permute(1, 2, 0))
        ridge = (
            _RIDGE_PER_DAY * (lead / timedelta(days=1)) * max(len(picks), 1) * self._grid.columns
        )
        return torch.linalg.solve(xx.double() + ridge * torch.eye(size), xy.double()).float()
