"""The gateway's port, with standard health checks and reflection."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from latentcast.contract.pipeline import Pipeline
from latentcast.services.peers import Peers
from latentcast.store import Store
from latentcast.v1 import gateway_pb2
from latentcast.wire import transport
from latentcast.wire.status import status_of
from latentcast_gateway.catalogue import Catalogue
from latentcast_gateway.conductor import Conductor
from latentcast_gateway.gateway import Gateway
from latentcast_gateway.settings import Settings

_SERVICE = gateway_pb2.DESCRIPTOR.services_by_name["Gateway"].full_name

Call = Callable[[Any, grpc.aio.ServicerContext], Awaitable[Any]]


@asynccontextmanager
async def serving(
    store: Store, default: Pipeline, peers: Peers, settings: Settings
) -> AsyncIterator[str]:
    """Warm the default pipeline, and only then open the port. Yields the address.

    Leaving drains: new calls are refused, and running ones get `settings.drain_seconds`.
    """
    conductor = Conductor(peers, settings.fused)
    await conductor.warm(default)
    gateway = Gateway(Catalogue(store, default), conductor)
    server = grpc.aio.server(options=transport.SERVER_OPTIONS)
    checks = health.aio.HealthServicer()
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    handlers = {
        transport.DESCRIBE: grpc.unary_unary_rpc_method_handler(_guarded(gateway.describe)),
        transport.FORECAST: grpc.stream_stream_rpc_method_handler(_guarded(gateway.forecast)),
    }
    address = transport.listen(server, handlers, settings.host, settings.port)
    await server.start()
    try:
        yield address
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(settings.drain_seconds)


def _guarded(call: Call) -> Call:
    async def guarded(request: Any, context: grpc.aio.ServicerContext) -> Any:
        try:
            return await call(request, context)
        except grpc.aio.InternalError:
            # A write found that the caller had gone, so there is nobody to tell.
            return None
        except Exception as error:
            await context.abort(*status_of(error))

    return guarded
