"""Where a finished output goes, and how it gets there in one step."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from latentcast.outputs.writer import PROVENANCE_SUFFIX, sync


class Destination(ABC):
    name: str
    """What messages call it."""
    staging: Path
    """The local folder in which it is written until it is whole."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def entries(self) -> list[str]: ...

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def read(self, suffix: str = "", start: int = 0) -> bytes:
        """The bytes from `start` on of the file whose path is this one's plus `suffix`."""

    @abstractmethod
    def local_copy(self) -> AbstractContextManager[Path]: ...

    @abstractmethod
    def prepare(self) -> None:
        """With the staging folder locked, make sure that `publish` can work."""

    @abstractmethod
    def publish(self, draft: Path, check: Callable[[], object]) -> None:
        """Put `draft` in place, unless `check` raises once no other writer can come between."""


def destination_of(target: str, marker: str | None) -> Destination:
    if "://" not in target:
        return LocalDestination(target)
    # fsspec is slow to import, and a plain path does not need it.
    from latentcast.outputs.remote import url_destination

    return url_destination(target, marker)


class LocalDestination(Destination):
    """Staged in a hidden folder beside the target, so that publishing is a rename."""

    def __init__(self, target: str) -> None:
        self.name = target
        self._path = Path(target).expanduser().resolve()
        self.staging = self._path.with_name(f".{self._path.name}.partial")
        self._replaced = self.staging / "replaced"

    def exists(self) -> bool:
        return self._path.exists()

    def is_folder(self) -> bool:
        return self._path.is_dir()

    def entries(self) -> list[str]:
        return [entry.name for entry in self._path.iterdir()]

    def size(self) -> int:
        return self._path.stat().st_size

    def read(self, suffix: str = "", start: int = 0) -> bytes:
        with Path(f"{self._path}{suffix}").open("rb") as file:
            file.seek(start)
            return file.read()

    @contextmanager
    def local_copy(self) -> Iterator[Path]:
        yield self._path

    def prepare(self) -> None:
        # One folder replaces another in two renames, and the last run may have died between them.
        if self._replaced.exists() and not self._path.exists():
            self._replaced.rename(self._path)

    def publish(self, draft: Path, check: Callable[[], object]) -> None:
        check()
        if self._path.exists():
            shutil.copymode(self._path, draft)
            # Otherwise a power cut could take the old output before the new one is on the disk.
            for path in (draft, *draft.rglob("*")):
                sync(path)
        if (provenance := Path(f"{draft}{PROVENANCE_SUFFIX}")).exists():
            provenance.replace(f"{self._path}{PROVENANCE_SUFFIX}")
        try:
            if self._path.is_dir():
                self._path.rename(self._replaced)
            draft.replace(self._path)
        finally:
            self.prepare()
