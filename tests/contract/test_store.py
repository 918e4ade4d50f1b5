import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from latentcast.contract.manifest import Training
from latentcast.errors import DamagedError, IncompatibleError, InputError, NotFoundError
from latentcast.store import Store
from tests.support import tiny

RUN = Training(run="a")


@pytest.fixture(scope="module")
def blueprint():
    return tiny.blueprints()["encoder"]


@pytest.mark.parametrize("remote", [False, True])
def test_publishing_adds_versions_and_changes_none(store, blueprint, remote):
    store = Store(f"memory://{uuid.uuid4().hex}") if remote else store
    first, second = (store.publish("x", blueprint, RUN, weights) for weights in (b"one", b"two"))
    assert (first.ref, second.ref) == ("x@1", "x@2")
    assert first.digest != second.digest
    assert store.manifest("X") == second
    assert store.weights(first.part) == (first, b"one")


def test_publishers_at_once_each_get_a_version(store, blueprint):
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(lambda n: store.publish("x", blueprint, RUN, bytes([n])), range(8)))
    assert sorted(part.version for part in parts) == list(range(1, 9))
    assert [store.weights(part.part)[1] for part in parts] == [bytes([n]) for n in range(8)]


def test_a_publish_that_dies_leaves_no_component(store, blueprint, monkeypatch):
    good, link = store.publish("x", blueprint, RUN, b"one"), os.link

    def full_disk(source, target):
        if Path(target).name == "manifest.json":
            raise OSError("No space left on device")
        link(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "link", full_disk)
        store.publish("x", blueprint, RUN, b"two")
    assert store.manifest("x") == good
    assert store.publish("x", blueprint, RUN, b"three").ref == "x@3"


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("weights.safetensors", lambda content: content[:-1], "weights"),
        ("manifest.json", lambda content: content[:50], "not JSON"),
        ("manifest.json", lambda content: content.replace(b"101000", b"101001"), "its digest"),
    ],
)
def test_damage_is_named(store, blueprint, file, damage, cause):
    part = store.publish("x", blueprint, RUN, b"weights").part
    path = Path(store.url, "components/x@1", file)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedError, match=f"x@1 is damaged.*{cause}"):
        store.weights(part)


def test_a_newer_format_is_refused(store, blueprint):
    store.publish("x", blueprint, RUN, b"")
    path = Path(store.url, "components/x@1/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(IncompatibleError, match=r"format 99.*Upgrade"):
        store.manifest("x@1")


def test_a_record_keeps_its_parts_after_new_versions(store):
    old = tiny.publish_pipeline(store)
    new = tiny.publish_pipeline(store, seed=9)
    assert store.named("tiny").record == new.record
    assert store.load(old.record).manifests == old.manifests
    assert old.record.digest != new.record.digest


def test_another_store_cannot_stand_in_by_name(store, tmp_path):
    record = tiny.publish_pipeline(store).record
    other = Store(tmp_path / "other")
    tiny.publish_pipeline(other, seed=5)
    with pytest.raises(NotFoundError, match="digest"):
        other.load(record)


@pytest.mark.parametrize("name", ["../x", "a/b", "", "x@1"])
def test_names_are_never_paths(store, blueprint, name):
    with pytest.raises(InputError):
        store.publish(name, blueprint, RUN, b"")
    assert not Path(store.url).exists()


def test_the_command_lists_and_shows(store, cli):
    pipeline = tiny.publish_pipeline(store)
    _, listing, _ = cli("components", "list")
    assert "tiny-processor-1h@1" in listing
    assert "tiny@1" in listing.splitlines()[-1]
    shown = json.loads(cli("components", "show", "tiny-decoder")[1])
    assert shown["digest"] == pipeline.decoders[0].digest
    assert "encoders: [tiny-encoder@1]" in cli("components", "show", "tiny")[1]
    status, _, errors = cli("components", "show", "nothing")
    assert (status, errors.count("\n")) == (1, 1)
