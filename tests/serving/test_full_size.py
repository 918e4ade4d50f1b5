"""One whole step of the `reference` preset, through the real services."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

from benchmarks.reference import publish_reference, random_start
from latentcast import Client
from latentcast.plan import Plan, Request
from latentcast.store import Store
from tests.serving import stacks

BUDGET = 16 << 30


@pytest.mark.system
def test_a_full_size_step_fits_in_16_gib_over_all_processes(tmp_path):
    store = Store(tmp_path)
    pipeline = publish_reference(store)
    plan, done = Plan.make(pipeline, Request(lead="6h")), threading.Event()

    def watch(server):
        """Resident bytes, the client's included. Shared pages count once for each process."""
        processes, peak = [psutil.Process(), *stacks.family(server.process)], 0
        while not done.wait(0.1):
            total = 0
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    total += process.memory_info().rss
            peak = max(peak, total)
            if peak > BUDGET:
                server.process.terminate()
        return peak

    with stacks.served(store, "--pipeline", "reference") as server, ThreadPoolExecutor(1) as pool:
        peak = pool.submit(watch, server)
        try:
            with Client(server.address) as client:
                (frame,) = client._run(plan, [random_start(pipeline)])
        finally:
            done.set()
            print(f"Peak memory: {peak.result() / 2**30:.1f} GiB")
            assert peak.result() < BUDGET
    assert frame.values.shape == (1, len(pipeline.channels), 721, 1440)
    assert np.isfinite(frame.values).all()
