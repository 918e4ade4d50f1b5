"""One line of JSON for each event, with the request's id, in the gateway and in every replica."""

import json
import logging
import os
import re
import secrets
import sys
import traceback
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from latentcast.errors import LatentcastError
from latentcast.wire.transport import REQUEST_ID


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # In one write, so that the lines of several threads never mix.
        sys.stderr.write(f"{record.getMessage()}\n")


_log = logging.getLogger("latentcast.serving")
_log.addHandler(_Stderr())
_log.setLevel(logging.WARNING if os.environ.get("LATENTCAST_LOG") == "quiet" else logging.INFO)


def request_id(metadata: Iterable[Any] | None) -> str:
    """The caller's id, if it gave a plain one, or a new one."""
    given = dict(tuple(metadata or ())).get(REQUEST_ID, "")
    return given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else secrets.token_hex(8)


def log(service: str, event: str, level: int = logging.INFO, **facts: object) -> None:
    if _log.isEnabledFor(level):
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        head = {"time": now, "level": logging.getLevelName(level), "service": service}
        _log.log(level, "%s", json.dumps({**head, "event": event, **facts}))


def log_call(
    service: str, path: str, request: str, seconds: float, error: BaseException | None, **more: str
) -> str:
    """Log how a call ended, and return its status. Only here does a traceback go."""
    status, level = "OK", logging.INFO
    if isinstance(error, LatentcastError):
        status, level, more["error"] = error.status, logging.WARNING, str(error)[:1000]
    elif isinstance(error, Exception):
        status, level = "INTERNAL", logging.ERROR
        more["traceback"] = "".join(traceback.format_exception(error))
    elif error:
        status = "CANCELLED"
    facts = {"request_id": request, "status": status, "seconds": round(seconds, 4), **more}
    log(service, path.rpartition("/")[2], level, **facts)
    return status
