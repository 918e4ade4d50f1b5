"""What Ray Serve runs: a role's gRPC server, and leases on it.

A lease is a Serve request that stays open for as long as one gRPC call. So Serve still balances,
limits, scales and drains by the calls in progress, though it carries none of their bytes.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress

import grpc
import pydantic

from latentcast.contract.manifest import Role
from latentcast.schema import Schema
from latentcast.services.peers import Applications, Peers
from latentcast.store import Store
from latentcast.wire.transport import LEASE

_ARRIVAL_SECONDS = 120
_GRACE_SECONDS = 60


class Settings(Schema):
    """An application's `args` in the Serve configuration."""

    port: int = pydantic.Field(0, ge=0, le=65535)
    """0 picks a free one. Fix it where another cluster must reach the replicas."""
    peers: dict[Role, tuple[str, ...]] = pydantic.Field(default_factory=dict)
    """The addresses of roles that run outside this cluster."""


class Replica:
    def __init__(
        self, roles: Collection[Role], settings: Settings, host: str, applications: Applications
    ) -> None:
        # Imported here, so that building an application does not wait for torch.
        from latentcast.runtime.engine import Engine
        from latentcast.services.server import RoleServer

        self._awaited: dict[str, Callable[[grpc.ServicerContext], None]] = {}
        engine, peers = Engine(Store.default()), Peers(settings.peers, applications)
        self._server = RoleServer(roles, engine, peers, host, settings.port, self._take_up)

    async def address(self) -> str:
        return self._server.address

    async def lease(self) -> AsyncIterator[tuple[str, str]]:
        """Yield the address and a token, then last until the call that brings the token ends."""
        loop, token = asyncio.get_running_loop(), secrets.token_hex(16)
        arrived, ended = asyncio.Event(), asyncio.Event()

        def take_up(context: grpc.ServicerContext) -> None:
            loop.call_soon_threadsafe(arrived.set)
            if not context.add_callback(lambda: loop.call_soon_threadsafe(ended.set)):
                loop.call_soon_threadsafe(ended.set)

        self._awaited[token] = take_up
        try:
            yield self._server.address, token
            with suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), _ARRIVAL_SECONDS)
                await ended.wait()
        finally:
            self._awaited.pop(token, None)

    def __del__(self) -> None:
        """Serve calls this once the leases have ended."""
        if hasattr(self, "_server"):
            self._server.stop(_GRACE_SECONDS)

    def _take_up(self, context: grpc.ServicerContext) -> None:
        token = dict(context.invocation_metadata()).get(LEASE, "")
        if take_up := self._awaited.pop(token, None):
            take_up(context)
