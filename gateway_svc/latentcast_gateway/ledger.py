"""What has been deployed, as numbered files in the store. All gateways of a store share it."""

import pydantic

from latentcast.contract.pipeline import Record
from latentcast.errors import DamagedError, IncompatibleError
from latentcast.schema import Schema
from latentcast.store.folder import Folder
from latentcast.times import Time

MAX_ROLLBACKS = 20


class Entry(Schema):
    records: tuple[Record, ...] = pydantic.Field(min_length=1)
    """The last takes the traffic, and each rollback goes to the one before."""
    time: Time


class Ledger:
    """Files are only ever created, so of two deploys at once just one takes effect."""

    def __init__(self, url: str) -> None:
        self._folder = Folder(url)
        self._entries: dict[str, tuple[Entry, ...]] = {}

    def names(self) -> list[str]:
        return sorted(self._folder.names("deployments"))

    def entries(self, name: str) -> tuple[Entry, ...]:
        """Oldest first. It looks for a newer one each time, so no gateway lags behind another."""
        entries = self._entries.get(name, ())
        while content := self._folder.read(path := _path(name, len(entries) + 1)):
            try:
                entries = (*entries, Entry.model_validate_json(content))
            except pydantic.ValidationError:
                raise DamagedError(f"The store's {path} is damaged. Restore it.") from None
            self._entries[name] = entries
        return entries

    def append(self, name: str, seen: int, entry: Entry) -> None:
        """Add to the `seen` entries that the deploy was planned against."""
        if not self._folder.create(_path(name, seen + 1), entry.model_dump_json(indent=1).encode()):
            raise IncompatibleError(
                "Another deploy came first, so this one changed nothing. Run it again."
            )


def _path(name: str, number: int) -> str:
    return f"deployments/{name}/{number:06}.json"
