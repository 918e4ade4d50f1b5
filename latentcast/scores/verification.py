"""Score a forecast against the truth, a few fields and one lead at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import compress, groupby, product
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from latentcast.errors import InputError
from latentcast.fields import Quantity
from latentcast.grids import LatLonGrid
from latentcast.inputs.refusals import listed
from latentcast.progress import progress_bar
from latentcast.scores.climatology import open_climatology
from latentcast.scores.forecasts import Forecast, Run
from latentcast.scores.regions import Regions
from latentcast.scores.results import Score, Spectrum, Starts, Verification
from latentcast.scores.scope import Scope
from latentcast.scores.sources import Input, Source
from latentcast.scores.spectra import ZonalSpectra, detail
from latentcast.scores.tally import Tally, Values
from latentcast.times import format_time

# Values in one working array. More fields than fit are scored in further passes.
_VALUES_AT_ONCE = 1 << 19


def verify(
    forecast: Input | Sequence[Input],
    truth: Input | Sequence[Input],
    *,
    climatology: Input | Sequence[Input] | None = None,
    reference: Input | Sequence[Input] | None = None,
    variables: Any = None,
    levels: Any = None,
    regions: Sequence[Any] = (),
    by_station: bool = False,
    include_seen: bool = False,
    progress: bool = False,
) -> Verification:
    """Score `forecast` against analyses, or against a CSV of observations.

    `reference` is another forecast to compare with, on the starts that both have. `regions` are
    names or boxes. Each input is a path, a URL or an xarray dataset, or several of them.
    """
    scored = Forecast(forecast)
    rival = None if reference is None else Forecast(reference)
    starts, left_out, notes = _choose_starts(scored, rival, include_seen)
    end = max(start + max(scored.leads(start)) for start in starts)
    scope = Scope(scored, truth, variables, levels)
    areas = Regions(scope.domain, [regions] if isinstance(regions, str) else regions, by_station)
    sources = {"forecast": scored.name, "truth": scope.truth_name}
    normal = None
    if climatology is not None:
        normal = open_climatology(climatology, scope.domain, (starts[0], end))
        sources["climatology"] = normal.name
    if rival:
        rival.move_to(scope.domain)
        sources["reference"] = rival.name

    size = max(1, _VALUES_AT_ONCE // prod(scope.domain.shape))
    groups = [scope.quantities[at : at + size] for at in range(0, len(scope.quantities), size)]
    steps = progress_bar(product(groups, starts), len(groups) * len(starts), "start", progress)
    scores, spectra, verified = [], [], set()
    incomplete: list[Quantity] = []
    for quantities, group in groupby(steps, itemgetter(0)):
        one_pass = _Pass(quantities, scored, scope.truth, normal, rival, areas)
        verified |= {start for _, start in group if one_pass.add(start)}
        incomplete += compress(quantities, one_pass.incomplete)
        for score, spectrum in one_pass.results():
            scores.append(score)
            spectra += [spectrum] if spectrum else []
    if not scores:
        raise InputError(
            f"{scope.truth_name} has no values at the forecast's valid times, which follow "
            f"{format_time(starts[0])} and end at {format_time(end)}. Give truth for those dates."
        )
    notes += [*scope.notes, *_gaps(scores, scope.quantities, incomplete, sources)]
    for role, archive in (("truth", scope.archive), ("climatology", normal and normal.archive)):
        if archive and archive.conversions:
            notes.append(f"In the {role}: {'; '.join(archive.conversions)}.")
    counts = Starts(
        scored=len(verified),
        first=min(verified),
        last=max(verified),
        without_truth=len(starts) - len(verified),
        **left_out,
    )
    return Verification(
        sources=sources,
        starts=counts,
        notes=tuple(notes),
        scores=tuple(scores),
        spectra=tuple(spectra),
    )


def _choose_starts(
    forecast: Forecast, reference: Forecast | None, include_seen: bool
) -> tuple[list[datetime], dict[str, int], list[str]]:
    """The starts to score, how many were left out for each reason, and notes on them."""
    every = forecast.starts()
    common = sorted(set(every) & set(reference.starts())) if reference else every
    if reference and not common:
        raise InputError(f"{forecast.name} and {reference.name} have no start in common.")
    both = [one for one in (forecast, reference) if one]
    unseen = [start for start in common if not any(one.has_seen(start) for one in both)]
    if not unseen and not include_seen:
        raise InputError(
            f"Every start ({len(common)} in all) touches dates that a component trained or tuned "
            "on, so the scores would flatter. Forecast from other dates, or pass --include-seen."
        )
    notes = []
    if include_seen and len(unseen) < len(common):
        notes.append(
            f"These scores flatter: {len(common) - len(unseen)} of the starts touch dates that a "
            "component trained or tuned on."
        )
    for one in both:
        if not one.states_seen:
            notes.append(f"{one.name} does not say which dates it trained on.")
        if len(one.members) > 1:
            notes.append(f"{one.name} is scored by the mean of its {len(one.members)} members.")
    starts = common if include_seen else unseen
    counts = {"seen": len(common) - len(starts), "not_in_reference": len(every) - len(common)}
    return starts, counts, notes


def _gaps(
    scores: Sequence[Score],
    quantities: Sequence[Quantity],
    incomplete: Sequence[Quantity],
    sources: Mapping[str, str],
) -> Iterator[str]:
    scored = dict.fromkeys(score.field for score in scores)
    if unscored := [one.field for one in quantities if one.field not in scored]:
        yield f"Not scored, as forecast and truth never both have a value: {listed(unscored)}."
    if holes := [one.field for one in incomplete if one.field in scored]:
        yield f"The forecast has holes, which lower its coverage: {listed(holes)}."
    for rival in ("climatology", "reference"):
        compared = {score.field for score in scores if getattr(score, rival)}
        if rival in sources and (lacking := [field for field in scored if field not in compared]):
            yield f"The {rival} has nothing to compare for: {listed(lacking)}."
    if not any(score.persistence for score in scores):
        yield "There is no persistence, as the truth lacks the start times."
    if "climatology" not in sources:
        yield "For ACC and the climatology's RMSE, name one with --climatology."


class _Pass:
    """The sums for some of the fields, over all starts."""

    def __init__(
        self,
        quantities: Sequence[Quantity],
        forecast: Forecast,
        truth: Source,
        climatology: Source | None,
        reference: Forecast | None,
        regions: Regions,
    ) -> None:
        self._quantities, self._regions = quantities, regions
        self._forecast, self._truth = forecast, truth
        self._climatology, self._reference = climatology, reference
        self._tallies: dict[timedelta, Tally] = {}
        self._spectra: dict[timedelta, list[ZonalSpectra]] = defaultdict(list)
        self.incomplete = np.zeros(len(quantities), bool)

    def add(self, start: datetime) -> bool:
        """Returns whether there was any truth for this start."""
        persistence = None
        for lead in sorted(self._forecast.leads(start)):
            time = start + lead
            truth = self._read(self._truth, time)
            if np.isnan(truth).all():
                continue
            if persistence is None:
                persistence = self._read(self._truth, start)
            if lead not in self._tallies:
                self._begin(lead)
            total = np.zeros_like(truth)
            for member in self._members(self._forecast, start, time):
                total += member
                for spectra in self._spectra[lead]:
                    spectra.add(member, truth)
            self.incomplete |= (np.isnan(total) & ~np.isnan(truth)).any(1)
            rivals = {"persistence": persistence}
            if self._climatology:
                rivals["climatology"] = self._read(self._climatology, time)
            if self._reference:
                members = self._members(self._reference, start, time)
                rivals["reference"] = sum(members, np.zeros_like(truth)) / len(
                    self._reference.members
                )
            self._tallies[lead].add(start, total / len(self._forecast.members), truth, rivals)
        return persistence is not None

    def _begin(self, lead: timedelta) -> None:
        self._tallies[lead] = Tally(self._regions, lead)
        if isinstance(grid := self._forecast.domain, LatLonGrid):
            areas = self._regions.areas.values()
            self._spectra[lead] = [
                ZonalSpectra(grid, area, len(self._quantities)) for area in areas
            ]

    def _read(self, source: Source, time: datetime) -> Values:
        return source.read(self._quantities, time, prod(self._forecast.domain.shape))

    def _members(self, forecast: Forecast, start: datetime, time: datetime) -> Iterator[Values]:
        return (self._read(Run(forecast, start, member), time) for member in forecast.members)

    def results(self) -> Iterator[tuple[Score, Spectrum | None]]:
        """By field, then region, then lead."""
        found = {
            (*at, lead): values
            for lead, tally in self._tallies.items()
            for at, values in tally.scores().items()
        }
        for (field, region, lead), values in sorted(found.items()):
            case = self._quantities[field].model_dump(include={"variable", "level", "units"})
            case |= {"region": self._regions.names[region], "lead": lead}
            spectra = self._spectra[lead][region] if self._spectra[lead] else None
            if spectra is None or (power := spectra.mean(field)) is None:
                yield Score(**case, **values, detail=None), None
                continue
            waves, (forecast, truth) = spectra.wavenumbers.tolist(), power.tolist()
            spectrum = Spectrum(**case, wavenumbers=waves, forecast=forecast, truth=truth)
            yield Score(**case, **values, detail=detail(power)), spectrum
