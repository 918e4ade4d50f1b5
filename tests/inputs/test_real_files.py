"""Files as GFS, NAM, IFS and the CDS deliver them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentcast.fields import Field
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive, open_analysis
from latentcast.inputs.files import Finder
from latentcast.inputs.grib import GribReader
from latentcast.variables import GRAVITY, VARIABLES
from latentcast_cli.main import main
from tests.inputs.builders import area

OURS = {
    "gh": "z",
    "2t": "t2m",
    "10u": "u10",
    "10v": "v10",
    "prmsl": "msl",
    "UGRD_10maboveground": "u10",
}
GFS, NAM = "gfs_2p5_2011011012_f120.grib2", "nam_lambert211_2018091700_f000.grib2"
OVER_NAM = area(48, -120, 37, 81, 0.5)


@pytest.fixture
def files(real_data):
    return real_data / "files"


@pytest.fixture
def listed(files):
    return json.loads((files / "expected.json").read_text())


def test_inspect_gives_every_expected_value(files, listed, capsys):
    assert len(listed) == 14
    for name, entries in listed.items():
        (point,) = {f"{entry['lat']},{entry['lon']}" for entry in entries}
        assert main(["inspect", str(files / name), "--at", point, "--json"]) == 0
        values = json.loads(capsys.readouterr().out)["values"]
        for entry in entries:
            ours = OURS.get(entry["var"], entry["var"])
            level = entry["level"] if VARIABLES[ours].on_levels else None
            (found,) = (
                each
                for each in values
                if (each["variable"], each["level"], each["valid_time"])
                == (ours, level, entry["valid"])
                and each["member"] in (None, 1)
            )
            value = entry["value"] * (GRAVITY if entry["var"] == "gh" else 1)
            assert found["value"] == pytest.approx(value, rel=1e-6, abs=1e-4), (name, entry)
            assert found["units"] == VARIABLES[ours].units


def test_a_dataset_gives_what_its_file_gives(files, listed):
    for name in listed:
        archive = Archive.open([files / name])
        again = Archive.open([open_analysis(files / name)])
        fields = [each for each in archive.fields if archive.times([each])]
        assert set(again.fields) == set(archive.fields), name
        fields = fields[:: 1 + len(fields) // 40]
        start, grid = archive.default_start(fields), archive.source_grid(fields[0]).regular
        grid = grid or (OVER_NAM if name == NAM else LatLonGrid.globe(37, 72))
        assert again.default_start(fields) == start, name
        read = (each.read(fields, start, grid, allow_missing=True) for each in (archive, again))
        assert_array_equal(*read, err_msg=name)


def test_packed_netcdf_agrees_with_its_grib(files):
    grib, packed = (Archive.open([path]) for path in sorted(files.glob("era5_1deg*")))
    time, grid = grib.default_start(grib.fields), grib.grid(grib.fields[0])
    assert_allclose(*(each.read(grib.fields, time, grid) for each in (grib, packed)), atol=0.5)


@pytest.mark.parametrize("name", [GFS, NAM])
def test_what_is_named_late_is_never_in_the_table(files, name):
    late = list(GribReader(Finder().find(str(files / name)), foreign=True).series())
    assert len(late) > 40
    assert not [one.field for one in late if one.field.variable in VARIABLES]


@pytest.mark.parametrize(("name", "grid"), [(GFS, LatLonGrid.globe(73, 144)), (NAM, OVER_NAM)])
def test_vorticity_from_winds_resembles_the_models_own(files, name, grid):
    whole, field = Archive.open([files / name]), [Field("vo", 500)]
    winds, time = (
        Archive.open([open_analysis(files / name)[["u", "v"]]]),
        whole.default_start(field),
    )
    own, derived = (each.read(field, time, grid).ravel() for each in (whole, winds))
    assert "vo derived from absv" in whole.conversions
    # The model's own has scales that the file's grid does not resolve.
    assert np.corrcoef(own, derived)[0, 1] > 0.75
    assert own @ derived / (derived @ derived) == pytest.approx(1, abs=0.25)


def test_turned_winds_blow_along_the_height_contours(files):
    """Far from the central meridian, an unturned wind would cross them by about 11°."""
    archive, grid = Archive.open([files / NAM]), area(53, -134, 45, 41, 0.5)
    fields = [Field(name, 500) for name in "zuv"]
    z, u, v = archive.read(fields, archive.default_start(fields), grid)
    southward, eastward = np.gradient(z)
    geostrophic = southward + 1j * eastward / np.cos(np.deg2rad(grid.latitudes))[:, None]
    assert abs(np.angle(np.sum((u + 1j * v) * geostrophic.conj()), deg=True)) < 2
