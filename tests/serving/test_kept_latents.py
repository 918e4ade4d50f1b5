"""Encode, advance and decode on their own, in process and served alike."""

import pytest
import safetensors.torch
import torch
import xarray as xr

from latentcast import Client, Forecaster, KeptLatent
from latentcast.errors import AlreadyExistsError, DamagedError, IncompatibleError, InputError
from tests.support import tiny

ANALYSIS = tiny.analysis()


@pytest.fixture(params=["local", "split", "fused"])
def runner(request, store):
    """Gives a forecaster for a pipeline's name."""
    if request.param == "local":
        return lambda name: Forecaster(name, store=store.url)
    return lambda name: Client(request.getfixturevalue(request.param).address, name)


@pytest.mark.parametrize("name", ["half", "rain"])
def test_a_saved_latent_resumes_and_branches_as_the_forecast_would(runner, store, tmp_path, name):
    first, local = runner(name), Forecaster(name, store=store.url)
    first.advance(first.encode(ANALYSIS), "12h").save(tmp_path / "kept.safetensors")
    kept = KeptLatent.load(tmp_path / "kept.safetensors")
    # Whoever takes it up goes on with the latent's own parts.
    later = runner("twin")
    *_, expected = local.stream(ANALYSIS, "24h")
    xr.testing.assert_identical(later.decode(later.advance(kept, "24h")), expected)
    options = {"variables": "msl", "points": "50,7"}
    expected = local.forecast(ANALYSIS, "14h", every="14h", **options)
    xr.testing.assert_identical(later.decode(later.advance(kept, "14h"), **options), expected)


def test_what_would_differ_from_a_forecast_is_refused(runner, store):
    forecaster = runner("rain")
    start = forecaster.encode(ANALYSIS)
    between = forecaster.advance(start, "7h")
    assert forecaster.advance(between, "11h").header.lead.seconds == 11 * 3600
    faults = {
        "Advance the latent before": lambda: forecaster.decode(start),
        "at 7h already": lambda: forecaster.advance(between, "6h"),
        "between 6h steps": lambda: forecaster.advance(between, "12h"),
        "tp covers 6h": lambda: forecaster.decode(between),
        "one start": lambda: forecaster.encode(
            tiny.analysis(times=2), init="2024-01-01T00/2024-01-01T06/6h"
        ),
    }
    for text, fault in faults.items():
        with pytest.raises(InputError, match=text):
            fault()
    with pytest.raises(IncompatibleError, match="latent space"):
        start.under(store.named("twin"))


def test_a_latent_goes_on_under_a_pipeline_with_another_decoder(store):
    base = store.named("tiny")
    others = [m for m in base.manifests.values() if m.role != "decoder"]
    new = tiny.publish_part(store, "other-decoder", base.decoders[0], "other", others, seed=9)
    store.publish_pipeline("other", base.record.model_copy(update={"decoders": (new.part,)}))
    old, other = (Forecaster(name, store=store.url) for name in ("tiny", "other"))
    latent = old.advance(old.encode(ANALYSIS), "6h").under(other.describe())
    xr.testing.assert_identical(other.decode(latent), other.forecast(ANALYSIS, "6h"))


def test_the_file_is_plain_safetensors_and_damage_is_found(store, tmp_path):
    latent, path = Forecaster("half", store=store.url).encode(ANALYSIS), tmp_path / "kept"
    latent.save(path)
    with pytest.raises(AlreadyExistsError):
        latent.save(path)
    assert safetensors.torch.load_file(path)["state"].dtype == torch.bfloat16
    whole = path.read_bytes()
    flipped, redated = whole[:-1] + bytes([whole[-1] ^ 1]), whole.replace(b"2024-", b"2025-")
    for content in whole[:-1], flipped, redated, b"", safetensors.torch.save({"a": torch.ones(1)}):
        path.write_bytes(content)
        with pytest.raises(DamagedError, match="not a saved latent"):
            KeptLatent.load(path)
    path.write_bytes(whole.replace(b'"latentcast_latent":"1"', b'"latentcast_latent":"2"'))
    with pytest.raises(IncompatibleError, match="latent format 2"):
        KeptLatent.load(path)
