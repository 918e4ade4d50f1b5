"""The pipelines that a gateway serves: its default, and all that are published in its store."""

from contextlib import suppress
from functools import lru_cache

from latentcast.contract.pipeline import Pipeline, Record
from latentcast.errors import IncompatibleError, InputError, NotFoundError
from latentcast.store import Store


class Catalogue:
    def __init__(self, store: Store, default: Pipeline) -> None:
        self.store, self.default = store, default
        self._version = lru_cache(64)(store.named)

    def named(self, name: str) -> Pipeline:
        """A caller's text is a name, never a path."""
        if name in ("", self.default.record.name):
            return self.default
        if "/" in name or name.lower().endswith((".yaml", ".yml")):
            raise InputError(
                "A server opens no pipeline file for a caller. Give a name, or start the server "
                "with: latentcast serve --pipeline FILE"
            )
        # A version never changes, but the latest of a name does.
        return self._version(name) if "@" in name else self.store.named(name)

    def recorded(self, record: Record) -> Pipeline:
        """The pipeline that `record` stands for. Callers cannot put together their own."""
        with suppress(InputError, NotFoundError):
            if (pipeline := self.named(record.name)).record == record:
                return pipeline
        # Parts that are missing or do not fit are the more telling fault.
        self.store.load(record)
        raise IncompatibleError(
            f"This server has no pipeline {record.name} with just those parts. "
            "Describe the pipeline again, or name one that is published on the server."
        )
