"""What `latentcast serve` and `latentcast gateway` share: their options, start and stop."""

import argparse
import asyncio
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

from latentcast.contract.pipeline import Pipeline
from latentcast.errors import InputError, LatentcastError
from latentcast.services.peers import Peers
from latentcast.store import DEFAULT_PIPELINE, Store
from latentcast_gateway.settings import Settings

_INTERRUPT_SECONDS = 2

AnySettings = TypeVar("AnySettings", bound=Settings)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--pipeline", metavar="NAME|FILE", default=DEFAULT_PIPELINE, help="default: %(default)s")
    add("--config", metavar="FILE", help="the settings, as YAML; the options below override it")
    add("--host", help=f"default: {Settings.model_fields['host'].default}")
    add("--port", type=int, help=f"default: {Settings.model_fields['port'].default}; 0 picks one")
    add("--metrics-port", type=int, metavar="PORT", help="for Prometheus (default: none)")
    add(
        "--fused",
        action=argparse.BooleanOptionalAction,
        help="the processor and the decoder share a replica",
    )
    add("--token-file", metavar="FILE", help="bearer tokens for forecasting, one a line")
    add("--deploy-token-file", metavar="FILE", help="bearer tokens for deploying")
    add(
        "--allow-unauthenticated",
        action="store_const",
        const=True,
        help="listen beyond loopback with neither tokens nor client certificates",
    )


def prepare(
    args: argparse.Namespace, kind: type[AnySettings]
) -> tuple[Store, Pipeline, AnySettings]:
    """Find what can be wrong with the options, before the long wait for the services."""
    given = {name: value for name, value in vars(args).items() if name in kind.model_fields}
    settings = kind.load(args.config, **given)
    _check_port(settings.host, settings.port, "--port")
    if settings.metrics_port is not None:
        _check_port(settings.metrics_host, settings.metrics_port, "--metrics-port")
    files = settings.tls.model_dump().values() if settings.tls else ()
    for file in filter(None, (settings.token_file, settings.deploy_token_file, *files)):
        file.open("rb").close()
    store = Store.default()
    return store, store.resolve(args.pipeline), settings


def _check_port(host: str, port: int, option: str) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Like gRPC's, this socket ignores the connections of a server that has just stopped.
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"Cannot use port {port}: {cause}. Choose another with {option}, or check --host."
        ) from None


def run_until_stopped(
    store: Store,
    pipeline: Pipeline,
    settings: Settings,
    find_services: Callable[[], Peers],
    clean_up: Callable[[], None] = lambda: None,
) -> NoReturn:
    """SIGTERM drains. Ctrl-C or a closed terminal cuts that short, and ends the process soon."""
    # Off the main thread, Ray leaves the signals to us, and a signal need not wait for it.
    starter = ThreadPoolExecutor(1)
    loop = asyncio.new_event_loop()

    async def serve() -> None:
        # Only now, so that a command can first say which extra is missing.
        from latentcast_gateway.catalogue import Catalogue
        from latentcast_gateway.server import serving

        peers = await loop.run_in_executor(starter, find_services)
        async with serving(store, pipeline, peers, settings) as address:
            running = await asyncio.to_thread(Catalogue(store, pipeline).default_record)
            print(f"Serving {running.name} at {address}", flush=True)
            await asyncio.Future()

    def stop(number: int) -> None:
        if not task.cancelling():
            task.cancel()
        if number != signal.SIGTERM:
            loop.call_later(_INTERRUPT_SECONDS, loop.stop)

    status = 1
    try:
        task = loop.create_task(serve())
        task.add_done_callback(lambda _: loop.stop())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, stop, number)
        loop.run_forever()
        if task.done() and not task.cancelled():
            task.result()
        status = 0
    except (LatentcastError, OSError) as error:
        print(f"latentcast: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        # Ray would report each process that it loses.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        clean_up()
        # A normal exit would wait for Ray's threads, which would wait for the cluster.
        os._exit(status)
