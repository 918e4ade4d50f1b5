"""Errors as gRPC statuses and back, so that one arrives as the same class with the same text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from latentcast.errors import LatentcastError, UnavailableError

_MAX_TEXT = 4000
"""By default a client drops a status of over 8 KiB."""
_OURS = "latentcast-error"
"""Marks a status as our own, since gRPC reports its faults under the same codes."""
_CLASSES = {kind.status: kind for kind in LatentcastError.__subclasses__()}


def status_of(error: Exception) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str], ...]]:
    """Code, text and trailing metadata. A fault of ours goes to the log, not to the caller."""
    if not isinstance(error, LatentcastError):
        logging.getLogger("latentcast").error("A call failed.", exc_info=error)
        error = LatentcastError(f"The server failed with {type(error).__name__}. See its log.")
    return grpc.StatusCode[error.status], str(error)[:_MAX_TEXT], ((_OURS, "1"),)


@contextmanager
def calling(peer: str) -> Iterator[None]:
    """Raise a failed call to `peer`, such as `the server at HOST:PORT`, as one of our errors."""
    try:
        yield
    except grpc.RpcError as error:
        raise _error_of(error, peer) from None


def _error_of(call: Any, peer: str) -> LatentcastError:
    code, text = call.code(), call.details()
    kind = _CLASSES.get(code.name, LatentcastError)
    if any(key == _OURS for key, _ in call.trailing_metadata() or ()):
        return kind(text)
    if code.name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"):
        return UnavailableError(f"Cannot reach {peer}. Check that it is running, and try again.")
    if code.name == "UNIMPLEMENTED":
        return UnavailableError(f"Something else answers in place of {peer}. Check the address.")
    return kind(f"The call to {peer} failed with {code.name}: {text}")
