"""The starts that each source of a forecast can give, and those that they give together."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from latentcast.contract.manifest import Manifest
from latentcast.errors import InputError, LatentcastError, UnavailableError
from latentcast.times import format_time


@dataclass(frozen=True)
class Offer:
    """The starts at which a source has all that an encoder reads and, if known, why not others."""

    encoder: Manifest
    held: set[datetime]
    reasons: Mapping[datetime, LatentcastError] = field(default_factory=dict)
    live: str | None = None
    """The live source behind it, which says more than the pipeline's name for the source."""

    def absence(self, source: str, time: datetime) -> str:
        why = f": {self.reasons[time]}" if time in self.reasons else ""
        return f"{self.live or source} has no complete analysis at {format_time(time)}{why}."

    def refusal(self, source: str, time: datetime) -> LatentcastError:
        fault = self.absence(source, time)
        if isinstance(self.reasons.get(time), UnavailableError):
            return UnavailableError(f"{fault}\nChoose another time or, if it is late, use --wait.")
        return InputError(f"{fault}\nChoose another time, source or pipeline.")


def serves(offers: Mapping[str, Offer], time: datetime, optional: Collection[str]) -> bool:
    """Whether some source has this start, and every source that may not be missing."""
    present = {source for source, offer in offers.items() if time in offer.held}
    return bool(present) and present.union(optional).issuperset(offers)
