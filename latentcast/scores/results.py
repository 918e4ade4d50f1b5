"""What a verification found. Its JSON form is what `latentcast verify --json` prints."""

from latentcast.fields import Field
from latentcast.schema import Schema
from latentcast.times import Duration, Time

CONFIDENCE = 0.95


class Case(Schema):
    """One field in one region at one lead."""

    variable: str
    level: float | None
    units: str
    region: str
    lead: Duration

    @property
    def field(self) -> Field:
        return Field(self.variable, self.level)


class Comparison(Schema):
    """The forecast beside a rival, on the starts and points where both have values."""

    rmse: float
    """The rival's."""
    skill: float | None
    """1 - the forecast's RMSE / the rival's; above 0, the forecast is the better."""
    coverage: float
    """The share of the forecast's own sample that this rests on."""
    interval: tuple[float, float] | None = None
    """For `skill` against a reference forecast, if there are enough starts."""

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "too few starts"
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "unclear"


class Score(Case):
    starts: int
    coverage: float
    """The share of the region's area or stations with a forecast and truth, at those starts."""
    rmse: float
    bias: float
    """Forecast minus truth."""
    acc: float | None
    detail: float | None
    """The forecast's power over the truth's in the shorter half of the zonal waves."""
    persistence: Comparison | None = None
    climatology: Comparison | None = None
    reference: Comparison | None = None


class Spectrum(Case):
    """Power along the rows, in `units` squared, by waves per 360 degrees of longitude."""

    wavenumbers: tuple[float, ...]
    forecast: tuple[float, ...]
    truth: tuple[float, ...]


class Starts(Schema):
    """What became of each of the forecast's starts."""

    scored: int
    first: Time
    last: Time
    seen: int
    """Left out because a component trained or tuned on their dates."""
    not_in_reference: int
    without_truth: int


class Verification(Schema):
    sources: dict[str, str]
    """The forecast, the truth and, if they were given, the climatology and the reference."""
    starts: Starts
    notes: tuple[str, ...]
    """What was left out or converted, and what else a reader of the scores should know."""
    scores: tuple[Score, ...]
    spectra: tuple[Spectrum, ...]
