"""Running services: the real `latentcast serve`, or the same servers as threads of this process."""

import asyncio
import os
import select
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import psutil

from latentcast.runtime.engine import Engine
from latentcast.services.peers import Peers
from latentcast.services.server import RoleServer
from latentcast.store import Store
from latentcast_gateway.server import serving
from latentcast_gateway.settings import Settings


@dataclass
class Served:
    store: Store
    address: str
    process: psutil.Popen


@dataclass
class Threaded:
    store: Store
    address: str
    engines: dict[str, Engine]
    servers: dict[str, RoleServer]


def serve_command(store, *arguments):
    return psutil.Popen(
        [sys.executable, "-m", "latentcast_cli", "serve", *arguments],
        env=os.environ | {"LATENTCAST_HOME": store.url},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@contextmanager
def served(store, *arguments):
    """`latentcast serve` on a free port, with real Ray Serve."""
    with serve_command(store, "--port", "0", *arguments) as process:
        try:
            assert select.select([process.stdout], [], [], 240)[0], "The server took too long."
            line = process.stdout.readline()
            assert line.startswith("Serving "), "The server did not start; see its stderr."
            yield Served(store, line.split()[-1], process)
        finally:
            if process.poll() is None:
                process.terminate()


@contextmanager
def threaded(store, default, fused=False):
    """The services at configured addresses, as if in other clusters, with no Ray."""
    groups = [["processor", "decoder"]] if fused else [["processor"], ["decoder"]]
    engines, servers = {}, {}

    def peers():
        return Peers({role: [server.address] for role, server in servers.items()})

    def wait(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()

    with ExitStack() as stack:
        for roles in [["encoder"], *groups]:
            engine = Engine(store)
            server = RoleServer(roles, engine, peers())
            stack.callback(server.stop, 0)
            engines |= dict.fromkeys(roles, engine)
            servers |= dict.fromkeys(roles, server)
        gateway = serving(store, default, peers(), Settings(port=0, fused=fused, drain_seconds=0))
        address = wait(gateway.__aenter__())
        stack.callback(lambda: wait(gateway.__aexit__(None, None, None)))
        yield Threaded(store, address, engines, servers)


@cache
def _loop():
    """One for the whole process, as grpc.aio needs."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return result


def family(process):
    return [process, *process.children(recursive=True)]


def alive(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, processes))
