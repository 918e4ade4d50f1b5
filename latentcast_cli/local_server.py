"""The life of `latentcast serve`: Ray, the services and the gateway, from start to stop."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from latentcast.contract.pipeline import Pipeline
from latentcast.errors import InputError, LatentcastError
from latentcast.services.peers import Peers
from latentcast.store import Store
from latentcast_cli.local_ray import LOOPBACK, deploy, start_ray, stop_ray
from latentcast_cli.serve_config import serve_config
from latentcast_gateway.server import serving
from latentcast_gateway.settings import Settings

# Run in another process, to keep torch out of the gateway's.
_PROBE = """
import sys, torch
from latentcast.errors import InputError
from latentcast.runtime.loading import pick_device, pick_precision
try:
    device, _ = pick_device(), pick_precision()
except InputError as error:
    sys.exit(str(error))
print(torch.get_num_threads(), torch.cuda.device_count() if device.type == "cuda" else 0)
"""


def serve_until_stopped(store: Store, pipeline: Pipeline, port: int, fused: bool) -> NoReturn:
    # Ray's sockets go here, and their paths must be short, which TMPDIR often is not.
    folder = Path(tempfile.mkdtemp(prefix="latentcast-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))
    # Off the main thread, Ray leaves the signals to us, and a signal need not wait for it.
    starter = ThreadPoolExecutor(1)
    loop = asyncio.new_event_loop()

    async def serve() -> None:
        print("Starting the services.", file=sys.stderr)
        peers = await loop.run_in_executor(starter, _start_services, folder, fused)
        settings = Settings.load(host=LOOPBACK, port=port, fused=fused)
        async with serving(store, pipeline, peers, settings) as address:
            print(f"Serving {pipeline.record.name} at {address}", flush=True)
            await asyncio.Future()

    status = 1
    try:
        task = loop.create_task(serve())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, task.cancel)
        loop.run_until_complete(task)
    except asyncio.CancelledError:
        status = 0
    except (LatentcastError, OSError) as error:
        print(f"latentcast: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        # Ray would report each process that it loses.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        stop_ray(folder)
        # A normal exit would wait for Ray's threads, which would wait for the cluster.
        os._exit(status)


def _start_services(folder: Path, fused: bool) -> Peers:
    # Replicas take the threads that torch takes here, so a served forecast equals a local one.
    probe = subprocess.run(
        [sys.executable, "-c", _PROBE], capture_output=True, text=True, start_new_session=True
    )
    if probe.returncode:
        raise InputError(probe.stderr.strip().rpartition("\n")[2])
    threads, gpus = map(int, probe.stdout.split()[-2:])
    start_ray(folder, gpus)
    deploy(serve_config(fused, threads, gpus))
    from ray import serve

    return Peers({}, serve.get_app_handle)
