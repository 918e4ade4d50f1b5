"""The one file from which a killed run goes on."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch

from latentcast.errors import DamagedError, IncompatibleError

FORMAT = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """The previous checkpoint stays until this one is whole."""
    draft = path.with_suffix(".draft")
    try:
        with draft.open("wb") as file:
            torch.save({"format": FORMAT, **state}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise DamagedError(f"The checkpoint {path} is damaged. Delete it to start again.") from None
    if state["format"] > FORMAT:
        raise IncompatibleError(
            f"{path} is in checkpoint format {state['format']}, and this Latentcast reads up to "
            f"{FORMAT}. Upgrade Latentcast."
        )
    return state
