"""`latentcast components push` and `pull`."""

import shutil
import uuid
from pathlib import Path

import fsspec
import pytest

from latentcast.contract.pipeline import Record
from latentcast.contract.routes import Check, all_routes
from latentcast.errors import UnavailableError
from latentcast.store import Store
from latentcast.store.folder import Folder
from latentcast.store.pipeline_file import format_pipeline
from tests.deploy.s3 import s3_server
from tests.support import tiny


@pytest.fixture
def swapped(store):
    """A pipeline whose decoder never met the other parts, so that it runs only with its checks."""
    base = tiny.publish_pipeline(store, hours=(6,))
    decoder = tiny.publish_part(store, "late-decoder", base.decoders[0], "another run", seed=7)
    record = Record(**dict(base.record) | {"decoders": (decoder.part,)})
    pipeline = store.publish_pipeline("swapped", record)
    for route in all_routes(pipeline):
        period = (tiny.START, tiny.START)
        store.save_check(Check(route=route, margin=0.1, data="", period=period, scores=()))
    return pipeline


@pytest.fixture
def other(tmp_path):
    return Store(tmp_path / "other")


def files(store):
    root = Path(store.url)
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_a_pipeline_goes_there_and_back_with_its_parts_and_checks(
    cli, store, swapped, other, monkeypatch
):
    url = f"memory://{uuid.uuid4().hex}/store"
    status, out, _ = cli("components", "push", "Swapped", "--to", url)
    assert (status, out.count("copied")) == (0, 5)
    monkeypatch.setenv("LATENTCAST_HOME", other.url)
    assert cli("components", "pull", "swapped@1", "--from", url)[0] == 0
    assert other.named("swapped").record == swapped.record
    other.require_vouched(swapped, all_routes(swapped))
    assert files(other) == {
        name: content
        for name, content in files(store).items()
        if "tiny-decoder" not in name and name != "pipelines/tiny@1.yaml"
    }
    status, out, _ = cli("components", "pull", "swapped", "--from", url)
    assert (status, out.count("there already"), out.count("copied")) == (0, 5, 0)


def test_a_check_follows_the_last_of_its_parts(cli, swapped, other):
    cli("components", "push", "late-decoder", "tiny-encoder", "--to", other.url)
    assert not other.home.names("checks")
    cli("components", "push", "tiny-processor-6h@1", "--to", other.url)
    other.require_vouched(swapped, all_routes(swapped))
    assert not other.home.names("pipelines")


def test_a_file_brings_its_parts_and_checks(cli, swapped, other, tmp_path):
    (file := tmp_path / "mine.yaml").write_text(format_pipeline(swapped.record))
    assert cli("components", "push", file, "--to", other.url)[0] == 0
    other.require_vouched(other.resolve(file), all_routes(swapped))
    assert not other.home.names("pipelines")


@pytest.mark.parametrize("taken", ["component late-decoder@1", "pipeline swapped@1"])
def test_a_taken_name_is_refused_before_anything_is_written(cli, swapped, other, taken):
    theirs = tiny.publish_pipeline(other, "theirs", hours=(6,))
    if taken.startswith("pipeline"):
        other.publish_pipeline("swapped", theirs.record)
    else:
        tiny.publish_part(other, "late-decoder", theirs.decoders[0], "their run")
    before = files(other)
    status, _, error = cli("components", "push", "swapped", "--to", other.url)
    assert status == 1
    assert f"has a different {taken}" in error
    assert files(other) == before


def test_a_version_that_another_publisher_has_claimed_is_left_alone(cli, swapped, other):
    other.home.create("components/late-decoder@1/weights.safetensors", b"theirs")
    _, _, error = cli("components", "push", "late-decoder", "--to", other.url)
    assert "has a different component late-decoder@1" in error
    assert list(files(other).values()) == [b"theirs"]


@pytest.mark.parametrize("writes", range(8))
def test_a_copy_that_broke_off_shows_no_pipeline_and_is_finished_by_the_next(
    cli, swapped, other, monkeypatch, writes
):
    create, left = Folder.create, iter(range(writes))

    def failing(*arguments):
        if next(left, None) is None:
            raise UnavailableError("The connection was lost.")
        return create(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "create", failing)
        assert cli("components", "push", "swapped", "--to", other.url)[0] == 1
    assert not other.home.names("pipelines")
    assert cli("components", "push", "swapped", "--to", other.url)[0] == 0
    assert len(files(other)) == 8
    other.require_vouched(other.named("swapped"), all_routes(swapped))


@pytest.mark.parametrize("where", ["source", "target", "transit"])
def test_damaged_weights_are_found(cli, store, swapped, other, monkeypatch, where):
    weights = "components/late-decoder@1/weights.safetensors"
    if where == "transit":
        create = Folder.create
        monkeypatch.setattr(Folder, "create", lambda f, path, data: create(f, path, data[:-1]))
    else:
        if where == "target":
            cli("components", "push", "late-decoder", "--to", other.url)
        Path((store if where == "source" else other).url, weights).write_bytes(b"rot")
    status, _, error = cli("components", "push", "swapped", "--to", other.url)
    assert status == 1
    assert ("did not arrive whole" if where == "transit" else "late-decoder@1 is damaged") in error
    assert not other.home.names("pipelines")


def test_shipped_parts_are_copied_and_still_listed_once(cli, store, swapped, other, monkeypatch):
    shipped = shutil.move(store.url, f"{store.url}-shipped")
    monkeypatch.setattr("latentcast.store.store.SHIPPED", shipped)
    assert cli("components", "push", "swapped", "--to", other.url)[0] == 0
    assert len(files(other)) == 8
    assert len(list(Store(other.url).manifests())) == 4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["push", "absent", "--to", "memory://x"], "no pipeline or component absent"),
        (["push", "absent.yaml", "--to", "memory://x"], "no pipeline file absent.yaml"),
        (["push", "tiny", "--to", ""], "is empty"),
        (["push", "tiny", "--to", "s4://bucket"], "Cannot keep a store at s4://"),
        (["pull", "tiny", "--from", "memory://mistyped"], "no store with components"),
    ],
)
def test_mistakes_are_named(cli, words, cause):
    status, _, error = cli("components", *words)
    assert status == 1
    assert cause in error


@pytest.mark.system
def test_a_store_on_s3_never_replaces_and_names_its_faults(cli, swapped, tmp_path, monkeypatch):
    url, forget = "s3://bucket/store", fsspec.get_filesystem_class("s3").clear_instance_cache
    with s3_server(tmp_path) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        forget()
        assert cli("components", "push", "swapped", "--to", url)[1].count("copied") == 5
        assert cli("components", "push", "swapped", "--to", url)[1].count("there already") == 5
        assert not Store(url).home.create("pipelines/swapped@1.yaml", b"another")
        assert Store(url).named("swapped").record == swapped.record
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        forget()
        assert f"Cannot use the store {url}" in cli("components", "pull", "x", "--from", url)[2]
    forget()
