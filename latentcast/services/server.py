"""A replica's own gRPC port.

Serve's proxy pickles each message through the object store and has no back-pressure, so tensors
never go that way. Here HTTP/2 holds each sender to a window of bytes.
"""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from latentcast.contract.manifest import Role
from latentcast.runtime.engine import Engine
from latentcast.services.peers import Peers
from latentcast.services.roles import Roles
from latentcast.wire import transport
from latentcast.wire.status import status_of

MAX_CALLS = 256

Call = Callable[[Any, grpc.ServicerContext], Iterator[bytes]]


class RoleServer:
    """Listens from the moment that it is built. `on_call` sees each call before it runs."""

    def __init__(
        self,
        roles: Collection[Role],
        engine: Engine,
        peers: Peers,
        host: str = "127.0.0.1",
        port: int = 0,
        on_call: Callable[[grpc.ServicerContext], None] = lambda _: None,
    ) -> None:
        self._on_call = on_call
        calls = Roles(roles, engine, peers)
        by_role: dict[Role, tuple[str, Call]] = {
            "encoder": (transport.ENCODE, calls.encode),
            "processor": (transport.ADVANCE, calls.advance),
            "decoder": (transport.DECODE, calls.decode),
        }
        handlers = {
            path: grpc.stream_stream_rpc_method_handler(self._guarded(call))
            for path, call in (by_role[role] for role in roles)
        }
        # On the wire, a stream of one reply is the same as a unary reply.
        for path, call in (transport.WARM, calls.warm), (transport.COLLECT, calls.handoff.serve):
            handlers[path] = grpc.unary_stream_rpc_method_handler(self._guarded(call))
        self._server = grpc.server(
            ThreadPoolExecutor(MAX_CALLS, "call"),
            options=transport.SERVER_OPTIONS,
            maximum_concurrent_rpcs=MAX_CALLS,
        )
        self.address = transport.listen(self._server, handlers, host, port)
        self._server.start()

    def stop(self, grace: float) -> None:
        """Refuse new calls, and give running ones `grace` seconds."""
        self._server.stop(grace).wait()

    def _guarded(self, call: Call) -> Call:
        def guarded(request: Any, context: grpc.ServicerContext) -> Iterator[bytes]:
            self._on_call(context)
            try:
                yield from call(request, context)
            except Exception as error:
                if context.is_active():
                    code, text, metadata = status_of(error)
                    context.set_code(code)
                    context.set_details(text)
                    context.set_trailing_metadata(metadata)

        return guarded
