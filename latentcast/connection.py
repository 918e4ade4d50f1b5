"""A client's way to a gateway: its channel, its credentials and its calls in progress."""

import copy
import os
import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypedDict, Unpack

import grpc

from latentcast.errors import InputError, UnavailableError
from latentcast.wire.status import calling
from latentcast.wire.transport import CHANNEL_OPTIONS, REQUEST_ID, checked_address, is_loopback

File = str | os.PathLike[str]


class Credentials(TypedDict, total=False):
    """Each defaults to its environment variable: LATENTCAST_TOKEN, LATENTCAST_CA and so on."""

    token: str | None
    ca: File | None
    """The PEM file of the authority that signed the server's certificate."""
    certificate: File | None
    """With `key`, for a server that asks callers for one."""
    key: File | None


class Connection:
    """It uses TLS if the address begins with `grpcs://`, or if any PEM file is given."""

    def __init__(self, address: str, **credentials: Unpack[Credentials]) -> None:
        if unknown := credentials.keys() - Credentials.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        token, ca, certificate, key = (
            str(credentials.get(name) or os.environ.get(f"LATENTCAST_{name.upper()}", "")).strip()
            for name in Credentials.__annotations__
        )
        self.address, scheme = checked_address(address), address.strip().rpartition("://")[0]
        if scheme not in ("", "grpc", "grpcs"):
            raise InputError(
                f"A Latentcast server does not speak {scheme}://. "
                "Write HOST:PORT, or grpcs://HOST:PORT for TLS."
            )
        secure = bool(scheme == "grpcs" or ca or certificate or key)
        if not re.fullmatch(r"[!-~]*", token):
            raise InputError("A token is one word of printable ASCII. Check what was copied.")
        if token and not (secure or scheme or is_loopback(self.address.rpartition(":")[0])):
            raise InputError(
                f"The token would go to {self.address} unencrypted. Write grpcs://{self.address} "
                f"for TLS, or grpc://{self.address} where the network itself encrypts."
            )
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        target = f"dns:///{self.address}"
        self._channel = (
            grpc.secure_channel(target, _tls(ca, certificate, key), CHANNEL_OPTIONS)
            if secure
            else grpc.insecure_channel(target, CHANNEL_OPTIONS)
        )
        self._calls: set[grpc.Call] = set()
        self.stopped = threading.Event()

    def branch(self) -> Self:
        """On the same channel, but with calls that can be stopped apart from the others."""
        other = copy.copy(self)
        other._calls, other.stopped = set(), threading.Event()
        return other

    def stop(self) -> None:
        """End the calls in progress, from any thread, and refuse more."""
        self.stopped.set()
        for call in tuple(self._calls):
            call.cancel()

    def close(self) -> None:
        self.stop()
        self._channel.close()

    @contextmanager
    def call(
        self,
        path: str,
        messages: bytes | Iterator[bytes],
        timeout: float | None,
        request_id: str | None = None,
    ) -> Iterator[Iterator[bytes]]:
        """The replies, for any kind of call: on the wire, one message is a stream of one."""
        closed = UnavailableError("The client was closed.")
        if self.stopped.is_set():
            raise closed
        single = isinstance(messages, bytes)
        begin = (self._channel.unary_stream if single else self._channel.stream_stream)(path)
        metadata = (*self._metadata, *([(REQUEST_ID, request_id)] if request_id else []))
        with calling(f"the Latentcast server at {self.address}"):
            call = begin(messages, timeout=timeout, metadata=metadata)
            self._calls.add(call)
            try:
                if self.stopped.is_set():
                    raise closed
                yield call
            finally:
                self._calls.discard(call)
                call.cancel()


def tokens_in(file: Path) -> list[str]:
    """One a line, apart from comments."""
    lines = map(str.strip, file.read_text("utf-8-sig", "replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _tls(ca: str, certificate: str, key: str) -> grpc.ChannelCredentials:
    if bool(certificate) != bool(key):
        raise InputError("A client's certificate and its key go together. Give both.")
    return grpc.ssl_channel_credentials(*read_pem(ca, key, certificate))


def read_pem(ca: File | None, key: File | None, certificate: File | None) -> list[bytes | None]:
    """The files' contents, checked here because gRPC would only fail to connect."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (ca, certificate, key) if path)
        raise InputError(
            f"Cannot use {files} for TLS: {error.strerror}. Give PEM files, with the key that "
            "fits the certificate and has no password."
        ) from None
    return [Path(path).read_bytes() if path else None for path in (ca, key, certificate)]
