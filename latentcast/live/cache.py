"""Fetched fields on the disk. Any number of processes may share them, with no locks.

An entry appears by renaming and is read whole, so another process can only make it absent.
"""

import hashlib
import math
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from latentcast.errors import InputError

DEFAULT_GIGABYTES = 20
_DIGEST_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}(?P<draft>\..*)?")
_DRAFT_SECONDS = 3600
"""The age at which an unfinished entry is taken to be a dead process's."""


class Cache:
    def __init__(self) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._folder = home / "latentcast" / "live"
        self._limit = _limit()

    def get(self, key: str) -> bytes | None:
        """The entry, unless it is absent or no longer what was written."""
        path = self._path(key)
        try:
            digest, data = (stored := path.read_bytes())[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            os.utime(path)
        except FileNotFoundError:
            return None
        return data if hashlib.sha256(data).digest() == digest else None

    def put(self, key: str, data: bytes) -> None:
        if len(data) > self._limit:
            return
        path = self._path(key)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            handle, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=self._folder)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.writelines((hashlib.sha256(data).digest(), data))
                Path(draft).replace(path)
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            raise OSError(
                f"Cannot write to the cache {self._folder}: {error.strerror}. "
                "Move it with XDG_CACHE_HOME, or turn it off with LATENTCAST_CACHE_GB=0."
            ) from None

    def drop(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def trim(self) -> None:
        """Delete the least recently used entries until the rest fit the limit."""
        entries = []
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if match := _ENTRY.fullmatch(path.name):
                    status = path.stat()
                    if not match["draft"]:
                        entries.append((status.st_mtime_ns, status.st_size, path))
                    elif time.time() - status.st_mtime > _DRAFT_SECONDS:
                        path.unlink()
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > self._limit:
                path.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()


def _limit() -> float:
    text = os.environ.get("LATENTCAST_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise InputError(f"LATENTCAST_CACHE_GB is {text!r}. Give a number of gigabytes, such as 20.")
