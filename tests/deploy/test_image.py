"""The CPU image's own install and start steps, in a fresh virtual environment."""

import os
import sys

import pytest
import xarray as xr

from latentcast import Client, Forecaster
from tests.deploy import image
from tests.deploy.programs import environment, run, running
from tests.serving import stacks
from tests.support import tiny


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_image_pins_all_that_it_installs_and_does_not_run_as_root(device):
    steps = image.steps(device)
    installs = [rest for word, rest in steps if word == "RUN" and "pip install" in rest]
    assert len(installs) == 2
    assert all("--constraint constraints.txt" in install for install in installs)
    assert int(dict(steps)["USER"].partition(":")[0]) > 0


@pytest.mark.system
def test_the_image_installs_and_serves(store, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "python")
    path = {"PATH": os.pathsep.join([f"{tmp_path}/python/bin", os.defpath])}
    built = image.build(tmp_path, os.environ | path)
    options = {"env": environment(**built.variables | path), "cwd": built.folder}
    run("pip", "check", **options)
    run("python", "-c", "import s3fs", **options)
    assert "pretrain" in run("latentcast", "train", "--help", **options)

    tiny.publish_pipeline(store, hours=(6,))
    run("latentcast", "components", "pull", "tiny", "--from", store.url, **options)
    log = tmp_path / "serve.log"
    with running(log, *built.command, "--pipeline=tiny", "--port=0", **options) as server:
        stacks.eventually(lambda: "Serving" in log.read_text() or server.poll(), 600)
        with Client(log.read_text().partition("Serving tiny@1 at ")[2].split()[0]) as client:
            served = client.forecast(tiny.analysis(), "12h")
        xr.testing.assert_allclose(served, Forecaster("tiny").forecast(tiny.analysis(), "12h"))
        processes = stacks.family(server)
        server.terminate()
        assert server.wait(60) == 0
        assert not stacks.alive(processes)
