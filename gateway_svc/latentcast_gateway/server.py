"""The gateway's ports: which calls there are, who may make each, and how each one ends."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any, NamedTuple

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from latentcast.contract.pipeline import Pipeline
from latentcast.errors import InputError, UnavailableError
from latentcast.services.logs import log, log_call, request_id
from latentcast.services.peers import Peers
from latentcast.store import Store
from latentcast.v1 import gateway_pb2
from latentcast.wire import transport
from latentcast.wire.status import status_of
from latentcast_gateway import kserve
from latentcast_gateway.access import Access, Right
from latentcast_gateway.admission import Admission
from latentcast_gateway.caller import REQUEST_ID, Caller, GoneError
from latentcast_gateway.catalogue import Catalogue
from latentcast_gateway.deploying import Deploying
from latentcast_gateway.dispatch import Dispatch
from latentcast_gateway.files import Files
from latentcast_gateway.gateway import Gateway
from latentcast_gateway.metrics import Metrics
from latentcast_gateway.readiness import Readiness
from latentcast_gateway.replicas import Replicas
from latentcast_gateway.settings import Settings

_SERVICE = gateway_pb2.DESCRIPTOR.services_by_name["Gateway"].full_name
_SPARE_CALLS = 64
"""Beyond `limits.requests`: for probes, deploys, and telling callers that the server is busy."""


class _Kind(NamedTuple):
    """gRPC would read a unary request before any check, so each is taken as a stream of one."""

    handler: Any
    has_one_request: bool


_UNARY = _Kind(grpc.stream_unary_rpc_method_handler, True)
_REPLIES = _Kind(grpc.stream_stream_rpc_method_handler, True)
_STREAM = _Kind(grpc.stream_stream_rpc_method_handler, False)

Call = Callable[[Any, Caller], Awaitable[Any]]


@asynccontextmanager
async def serving(
    store: Store, default: Pipeline, peers: Peers, settings: Settings
) -> AsyncIterator[str]:
    """Warm the default pipeline, and only then open the ports. Yields the address.

    Leaving drains: new calls are refused, and running ones get `settings.drain_seconds`.
    """
    metrics, access, catalogue = Metrics(), Access(settings), Catalogue(store, default)
    replicas, admission = Replicas(peers, settings, metrics), Admission(settings.limits, metrics)
    readiness = Readiness(catalogue, admission, replicas, (_SERVICE, kserve.SERVICE))
    if (running := await asyncio.to_thread(catalogue.default_record)) != default.record:
        facts = {"pipeline": running.name, "in_place_of": default.record.name}
        log("gateway", "deployed earlier", logging.WARNING, **facts)
    async with AsyncExitStack() as stack:
        stack.callback(asyncio.create_task(replicas.watch()).cancel)
        await readiness.load()
        stack.callback(asyncio.create_task(readiness.await_repair()).cancel)
        options = dict(transport.SERVER_OPTIONS)
        options["grpc.max_receive_message_length"] = int(settings.limits.message)
        server = grpc.aio.server(
            options=list(options.items()),
            maximum_concurrent_rpcs=settings.limits.requests + _SPARE_CALLS,
        )
        health_pb2_grpc.add_HealthServicer_to_server(readiness.checks, server)
        names = (_SERVICE, kserve.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, server)
        guard = _Guard(access, admission, metrics)
        handlers = _handlers(
            guard, catalogue, admission, replicas, Files(settings, metrics), readiness
        )
        address = transport.listen(server, handlers, settings.host, settings.port, access.tls)
        if settings.metrics_port is not None:
            scraped = _serve_metrics(metrics, settings.metrics_host, settings.metrics_port)
            stack.callback(scraped.server_close)
            stack.push_async_callback(asyncio.to_thread, scraped.shutdown)
        await server.start()
        stack.push_async_callback(server.stop, settings.drain_seconds)
        stack.push_async_callback(readiness.checks.enter_graceful_shutdown)
        yield address


def _handlers(
    guard: "_Guard",
    catalogue: Catalogue,
    admission: Admission,
    replicas: Replicas,
    files: Files,
    readiness: Readiness,
) -> dict[str, grpc.RpcMethodHandler]:
    dispatch = Dispatch(catalogue.store, admission, replicas)
    ours, v2 = (
        Gateway(catalogue, dispatch, files),
        kserve.KServe(catalogue, dispatch, files, readiness),
    )
    deploy = Deploying(catalogue, admission, replicas).deploy
    calls: dict[str, tuple[_Kind, Right, Call]] = {
        transport.LIST: (_UNARY, "forecast", ours.listing),
        transport.DESCRIBE: (_UNARY, "forecast", ours.describe),
        transport.FIND: (_UNARY, "forecast", ours.find),
        transport.FORECAST: (_STREAM, "forecast", ours.forecast),
        transport.WRITE: (_STREAM, "forecast", ours.write),
        transport.ENCODE_ONE: (_STREAM, "forecast", ours.encode),
        transport.ADVANCE_ONE: (_STREAM, "forecast", ours.advance),
        transport.DECODE_ONE: (_STREAM, "forecast", ours.decode),
        transport.DEPLOY: (_REPLIES, "deploy", deploy),
        f"/{kserve.SERVICE}/ServerLive": (_UNARY, "probe", v2.live),
        f"/{kserve.SERVICE}/ServerReady": (_UNARY, "probe", v2.ready),
        f"/{kserve.SERVICE}/ServerMetadata": (_UNARY, "forecast", v2.server_metadata),
        f"/{kserve.SERVICE}/RepositoryIndex": (_UNARY, "forecast", v2.index),
        f"/{kserve.SERVICE}/ModelReady": (_UNARY, "forecast", v2.model_ready),
        f"/{kserve.SERVICE}/ModelMetadata": (_UNARY, "forecast", v2.model_metadata),
        f"/{kserve.SERVICE}/ModelConfig": (_UNARY, "forecast", v2.model_config),
        f"/{kserve.SERVICE}/ModelInfer": (_UNARY, "forecast", v2.infer),
        f"/{kserve.SERVICE}/ModelStreamInfer": (_STREAM, "forecast", v2.stream_infer),
    }
    return {
        path: kind.handler(guard.wrap(path, kind, right, call))
        for path, (kind, right, call) in calls.items()
    }


class _Guard:
    def __init__(self, access: Access, admission: Admission, metrics: Metrics) -> None:
        self._access, self._admission, self._metrics = access, admission, metrics

    def wrap(
        self, path: str, kind: _Kind, right: Right, call: Call
    ) -> Callable[[Any, Any], Awaitable[Any]]:
        name = path.rpartition("/")[2]

        async def guarded(_: object, context: grpc.aio.ServicerContext) -> bytes | None:
            metadata, began = context.invocation_metadata() or (), time.monotonic()
            REQUEST_ID.set(identity := request_id(metadata))
            caller = Caller(context, self._admission.limits.idle_seconds)

            def end(error: BaseException | None) -> None:
                seconds = time.monotonic() - began
                if right != "probe":
                    status = log_call("gateway", path, identity, seconds, error, **caller.facts)
                    self._metrics.requests.labels(name, status).inc()
                    self._metrics.request_seconds.labels(name).observe(seconds)

            try:
                self._access.check(right, metadata)
                # An overloaded server must still answer probes, and take a rollback.
                with self._admission.request() if right == "forecast" else nullcontext():
                    request = None
                    # Anyone may probe, and a probe's request is empty, so it is never read.
                    if kind.has_one_request and right != "probe":
                        request = await caller.receive()
                        if request is None:
                            raise InputError("This call needs one request message.")
                    reply = await call(request, caller)
            except asyncio.CancelledError as cancelled:
                end(cancelled)
                raise
            except GoneError:
                end(asyncio.CancelledError())
                return None
            except Exception as error:
                end(error)
                code, text, marks = status_of(error)
            else:
                end(None)
                context.set_trailing_metadata([(transport.REQUEST_ID, identity)])
                return None if reply is None else reply.SerializeToString()
            return await context.abort(code, text, (*marks, (transport.REQUEST_ID, identity)))

        return guarded


def _serve_metrics(metrics: Metrics, host: str, port: int) -> Any:
    try:
        server, _ = prometheus_client.start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {host}:{port} for metrics: {error.strerror}. Choose another port."
        ) from None
    log("gateway", "metrics", port=server.server_port)
    return server
