import base64
import json
import re
from html.parser import HTMLParser

import pytest

from latentcast.outputs import open_output
from latentcast.scores.report import as_html
from latentcast.scores.text import as_text
from latentcast.scores.verification import verify
from latentcast_cli.main import main
from tests.scores.builders import MSL, T500, analyses, forecast, forecast_parts, score_of

TRUTH = analyses(steps=44)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRUTH.to_netcdf("truth.nc")
    forecast(TRUTH, starts=30, noise=0.4).to_netcdf("new.nc")
    forecast(TRUTH, starts=30, seed=2).to_netcdf("old.nc")
    return ["verify", "new.nc", "--truth", "truth.nc"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_the_table_and_the_json_hold_the_librarys_scores(files, capsys):
    expected = score_of(verify("new.nc", "truth.nc"))
    assert main(files) == 0
    assert re.search(rf"all +24h +30 +100.0% +{expected.rmse:.1f} ", capsys.readouterr().out)
    assert main([*files, "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    (row,) = [row for row in document["scores"] if row["lead"] == "24h"]
    assert (row["rmse"], row["persistence"]["rmse"]) == (expected.rmse, expected.persistence.rmse)
    assert len(document["spectra"][0]["forecast"]) == 13


def test_a_southern_box_is_not_taken_for_an_option(files, capsys):
    assert main([*files, "--regions", "tropics", "-10,110,-45,155"]) == 0
    assert "-10,110,-45,155   24h" in capsys.readouterr().out


def test_the_report_stands_alone_and_is_not_overwritten(files, tmp_path, capsys):
    command = [*files, "--reference", "old.nc", "-o", "out/report.html"]
    assert main(command) == 0
    page = Page((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    (image,) = [value for name, value in page.attributes if name in ("src", "href")]
    assert base64.b64decode(image.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert page.attributes.count(("class", "better")) == 2
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_users_text_stays_text(tmp_path):
    name = '"><script>alert(1)</script>$\\x$\x1b[2J'
    (path := tmp_path / "<b>.csv").write_text(
        'station,lat,lon,time,msl\n"{}",50,10,2024-03-02T00,101000'.format(name.replace('"', '""'))
    )
    result = verify(forecast(TRUTH), path, by_station=True)
    page = Page(as_html(result))
    assert not page.tags & {"script", "b"}
    assert name in page.text
    assert "\x1b" not in as_text(result)


@pytest.mark.parametrize("suffix", [".zarr", ".grib2"])
def test_other_formats_score_the_same_and_keep_their_training_dates(suffix, tmp_path):
    options = {"quantities": (MSL, T500), "seen": [("2024-01-01", "2024-03-01")]}
    layout, frames = forecast_parts(TRUTH, **options)
    with open_output(path := str(tmp_path / f"forecast{suffix}"), layout) as output:
        for frame in frames:
            output.write(frame)
    result, expected = verify(path, TRUTH), verify(forecast(TRUTH, **options), TRUTH)
    assert result.starts == expected.starts
    for field in ("msl", "t@500"):
        assert score_of(result, field).rmse == pytest.approx(score_of(expected, field).rmse, 1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "absent.nc", "--truth", "truth.nc"], "absent.nc"),
        (["verify", "new.nc", "--truth", "absent.csv"], "absent.csv"),
        (["verify", "absent.csv", "--truth", "truth.nc"], "absent.csv"),
        (["verify", "truth.nc", "--truth", "new.nc"], "Give the forecast first"),
        (["verify", "new.nc", "--truth", "truth.nc", "-o", "truth.nc"], "must end in .html"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, files, capsys):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
