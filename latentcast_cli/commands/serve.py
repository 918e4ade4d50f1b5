"""`latentcast serve`"""

import argparse
import socket
from importlib.util import find_spec

from latentcast.errors import InputError
from latentcast.store import DEFAULT_PIPELINE, Store

DEFAULT_PORT = 8650


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--pipeline", metavar="NAME|FILE", default=DEFAULT_PIPELINE, help="default: %(default)s")
    add("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s; 0 picks a free one")
    add("--fused", action="store_true", help="run the processor and the decoder in one replica")


def run(args: argparse.Namespace) -> None:
    for package in ("ray", "torch"):
        if not find_spec(package):
            raise ModuleNotFoundError(name=package)
    from latentcast_cli.local_ray import LOOPBACK
    from latentcast_cli.local_server import serve_until_stopped

    _check_port(LOOPBACK, args.port)
    store = Store.default()
    pipeline = store.resolve(args.pipeline)
    for _, part in pipeline.record.parts():
        store.weights(part)
    serve_until_stopped(store, pipeline, args.port, args.fused)


def _check_port(host: str, port: int) -> None:
    if not 0 <= port < 1 << 16:
        raise InputError(f"The port must be from 0 to 65535, not {port}.")
    with socket.socket() as probe:
        # As gRPC will, so that the connections of a server that has just stopped do not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            raise InputError(
                f"Cannot use port {port}: {error.strerror}. Choose another with --port."
            ) from None
