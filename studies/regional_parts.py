"""A regional encoder and decoder on the simulated pipelines of studies/adaptation.py.

Run that study first, with the same --work.
"""

import xarray as xr

from latentcast import Forecaster
from studies.adaptation import LEVELS, SPLITS, TEST_STARTS
from studies.errors import gain, mean_squares
from studies.runner import Study, arguments

REGION = {"latitude": slice(72.5, 12.5), "longitude": slice(117.5, 237.5)}
"""The North Pacific."""


def main() -> None:
    args = arguments(__doc__).parse_args()
    study, hourly = Study(args.work, "regional_parts.md"), args.simulated / "hourly"
    months = sorted((args.simulated / "years").glob("2001-0[1-8].nc"))
    fine = xr.concat([xr.load_dataset(path).sel(REGION) for path in months], "valid_time")
    fine.drop_encoding().to_netcdf(region := study.work / "region.nc")
    common = (*SPLITS, "scoring.lead=24h")

    def forecast(pipeline: str, inputs: object) -> xr.Dataset:
        forecaster = Forecaster(pipeline, store=study.store.url)
        return forecaster.forecast(inputs, "24h", init=TEST_STARTS)  # type: ignore[arg-type]

    noisy = study.work / "a.nc"
    exact = [
        xr.open_dataset(path)[list(xr.open_dataset(noisy))] for path in sorted(hourly.glob("*.nc"))
    ]
    cuts = [
        month.sel(REGION | {"level": LEVELS}).isel(valid_time=slice(None, None, 6))
        for month in exact
    ]
    analyses = xr.concat(cuts, "valid_time").drop_encoding()
    del analyses.valid_time.attrs["bounds"]
    analyses.to_netcdf(local := study.work / "regional_analyses.nc")
    sources = (f"sources.a.path={noisy}", f"sources.region.path={local}", f"data.target={hourly}")
    study.train("encoder", "refined", "base=blend", *sources, *common, "steps=200")
    truth = xr.load_dataset(hourly / "2001-08.nc").sel(REGION)
    refined, plain = (
        mean_squares(forecast("refined", inputs).sel(REGION), truth)
        for inputs in ({"a": noisy, "region": local}, {"a": noisy})
    )
    rows = [
        [
            "regional encoder, msl",
            "the global source alone",
            gain(*(e.sel(field="msl") for e in (refined, plain))),
        ],
        ["regional encoder, all 17 fields", "the global source alone", gain(refined, plain)],
    ]

    data = (f"data.path={hourly}", f"data.target={region}", "data.outputs=msl")
    study.train(
        "regional_decoder", "zoom", "base=base", *data, *common, "horizon.end=24h", "steps=900"
    )
    ours, coarse = mean_squares(forecast("zoom", hourly), fine), forecast("base", hourly)[["msl"]]
    for method in ("linear", "cubic"):
        spread = coarse.interp(latitude=fine.latitude, longitude=fine.longitude, method=method)
        rows.append(
            [
                "regional decoder, msl",
                f"{method} interpolation",
                gain(ours, mean_squares(spread, fine)),
            ]
        )
    study.table("In the North Pacific, at 6 to 24 h", ["part", "against", "RMSE lower by"], rows)


if __name__ == "__main__":
    main()
