from importlib import import_module
from pathlib import Path

import pytest

from latentcast.store import Store
from latentcast_cli.main import main

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real weather files, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real weather files in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test sees or changes the user's own store or cache, or reaches a real data source."""
    monkeypatch.setenv("LATENTCAST_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for source in ("GFS", "IFS", "ERA5"):
        monkeypatch.setenv(f"LATENTCAST_{source}_URL", "off")


@pytest.fixture
def store(private_home):
    return Store.default()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit status, output and errors."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not import_module("torch").cuda.is_available():
        pytest.skip("there is no CUDA device")
