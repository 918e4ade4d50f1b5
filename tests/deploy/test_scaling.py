"""A role of `latentcast serve` follows its load, on real Ray Serve."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

from latentcast import Client
from tests.serving import stacks
from tests.support import tiny

SETTINGS = """
fused: true
roles:
  encoder: {threads: 1}
  processor:
    threads: 1
    max_replicas: 2
    target_ongoing_requests: 1
    upscale_delay_s: 0
    downscale_delay_s: 0
"""


@pytest.mark.system
def test_one_role_grows_under_load_and_shrinks_after_it(store, tmp_path):
    tiny.publish_pipeline(store, hours=(6,))
    (config := tmp_path / "settings.yaml").write_text(SETTINGS)
    done = threading.Event()

    def count(role):
        processes = stacks.alive(stacks.family(server.process))
        return sum(f"ray::ServeReplica:{role}" in " ".join(p.cmdline()) for p in processes)

    def load():
        # A lease outlasts a short pause, so this keeps a place busy at little cost.
        while not done.wait(0.2):
            xr.testing.assert_identical(client.forecast(tiny.analysis(), "48h"), expected)

    with (
        stacks.served(store, "--pipeline=tiny", f"--config={config}") as server,
        Client(server.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        expected = client.forecast(tiny.analysis(), "48h")
        assert count("processor") == 1
        callers = [pool.submit(load) for _ in range(4)]
        try:
            stacks.eventually(lambda: done.wait(1) or count("processor") == 2, 180)
            assert count("encoder") == 1
        finally:
            done.set()
        for caller in callers:
            caller.result()
        stacks.eventually(lambda: not threading.Event().wait(1) and count("processor") == 1, 180)
        xr.testing.assert_identical(client.forecast(tiny.analysis(), "48h"), expected)
