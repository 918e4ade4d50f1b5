"""Where components, pipelines and checks are kept."""

from latentcast.store.store import DEFAULT_PIPELINE, Store

__all__ = ["DEFAULT_PIPELINE", "Store"]
