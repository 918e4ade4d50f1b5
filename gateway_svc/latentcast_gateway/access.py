"""Who may call: TLS, clients' certificates and bearer tokens."""

import hashlib
import hmac
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import grpc

from latentcast.connection import read_pem, tokens_in
from latentcast.errors import InputError
from latentcast.wire.status import ForbiddenError, UnauthenticatedError
from latentcast_gateway.settings import Settings

Right = Literal["probe", "forecast", "deploy"]


class Access:
    """Token files are read again when they change, so tokens rotate without a restart."""

    def __init__(self, settings: Settings) -> None:
        self._forecast, self._deploy = settings.token_file, settings.deploy_token_file
        for path in filter(None, (self._forecast, self._deploy)):
            if not _tokens(path):
                raise InputError(f"{path} holds no token. Write one on each line.")
        if _tokens(self._forecast) & _tokens(self._deploy):
            raise InputError("A token is in both token files. Deploying needs tokens of its own.")
        self.tls: grpc.ServerCredentials | None = None
        if tls := settings.tls:
            ca, key, certificate = read_pem(tls.client_ca, tls.key, tls.certificate)
            self.tls = grpc.ssl_server_credentials([(key, certificate)], ca, ca is not None)

    def check(self, right: Right, metadata: Iterable[Any]) -> None:
        if right == "probe" or (right == "forecast" and not self._forecast):
            return
        if right == "deploy" and not self._deploy:
            raise ForbiddenError("Nobody may deploy on this server. Set its deploy_token_file.")
        scheme, _, token = dict(tuple(metadata)).get("authorization", "").partition(" ")
        given = _digest(token.strip().encode() if scheme.lower() == "bearer" else b"")
        forecasts, deploys = (_among(given, _tokens(p)) for p in (self._forecast, self._deploy))
        if forecasts if right == "forecast" else deploys and not forecasts:
            return
        if forecasts or deploys:
            raise ForbiddenError(f"This token is not for {right}ing. Give one that is.")
        variable = "LATENTCAST_DEPLOY_TOKEN" if right == "deploy" else "LATENTCAST_TOKEN"
        raise UnauthenticatedError(f"The server needs a valid token. Put it in {variable}.")


def _among(given: bytes, known: frozenset[bytes]) -> bool:
    """Every token is compared, and all are of one length, so the time taken says nothing."""
    return sum(hmac.compare_digest(given, each) for each in known) > 0


def _tokens(path: Path | None) -> frozenset[bytes]:
    if path is None:
        return frozenset()
    state = path.stat()
    return _read(path, state.st_ino, state.st_mtime_ns, state.st_size)


@lru_cache(8)
def _read(path: Path, *_: int) -> frozenset[bytes]:
    return frozenset(_digest(token.encode()) for token in tokens_in(path))


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
