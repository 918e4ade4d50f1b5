"""Running the outside programs that these tests need."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]


def need(*programs):
    if absent := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"not on PATH: {', '.join(absent)}")


def environment(**variables):
    """None of the user's credentials, clusters or proxies, and this Python's commands first."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    sources = {f"LATENTCAST_{source}_URL": "off" for source in ("GFS", "IFS", "ERA5")}
    return {"PATH": path, "LANG": "C.UTF-8", **sources, **variables}


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def run(*words, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(map(str, words), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(log, *words, **options):
    """A server that writes to `log`, and is killed with its children at the end."""
    with log.open("w") as file:
        process = psutil.Popen(list(map(str, words)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
        print(f"--- {log.name}\n{log.read_text()[-3000:]}")


def assert_on_loopback(process):
    listeners = [s.laddr.ip for s in process.net_connections() if s.status == psutil.CONN_LISTEN]
    assert set(listeners) == {"127.0.0.1"}
