"""The base of every value that is stored or sent as JSON."""

import hashlib
import json
from typing import Any, Self

import pydantic

from latentcast.errors import InputError


class Schema(pydantic.BaseModel):
    """Immutable and checked once, when it is built. Unknown keys are errors."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def checked(cls, value: Any, what: str) -> Self:
        """Build from a user's `value`; `what` names it in the error."""
        try:
            return cls.model_validate(value)
        except pydantic.ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
                for fault in error.errors()[:3]
            )
            raise InputError(f"{what} is not valid: {'; '.join(faults)}.") from None


def digest_of(document: Any) -> str:
    """The SHA-256 of a JSON document, whatever its key order and spacing."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()
