"""Train the shipped `starter` pipeline, and show how it does in a simulated July."""

from pathlib import Path

import xarray as xr

from studies.runner import Study, arguments

TRAINING_DATES = slice("2025-12-01", "2026-01-28")


def shift_climate(simulated: Path, era5: Path, folder: Path) -> Path:
    """Give the simulation ERA5's December-January mean at each hour, and keep its own seasons.

    Otherwise the model could tell the two apart by their climate, and learn that real weather
    is always winter.
    """
    if folder.exists():
        return folder
    real = xr.load_dataset(era5).rename(pressure_level="level").sel(valid_time=TRAINING_DATES)
    months = sorted(simulated.glob("*.nc"))
    winters = [
        xr.load_dataset(path)
        for path in months
        if path.stem in ("2001-01", "2001-12", "2002-01", "2002-12", "2003-01")
    ]
    winter = xr.concat(winters, "valid_time").mean("valid_time")
    shift = real.groupby("valid_time.hour").mean() - winter
    draft = folder.with_suffix(".draft")
    draft.mkdir(exist_ok=True)
    for path in months:
        month = xr.load_dataset(path)
        for name in ("msl", "vo"):
            month[name] += (
                shift[name]
                .sel(hour=month.valid_time.dt.hour, drop=True)
                .drop_vars("hour")
                .drop_attrs()
            )
        month.drop_encoding().to_netcdf(draft / path.name)
    return draft.rename(folder)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--era5", type=Path, required=True, help="the global 2.5 degree series")
    args = parser.parse_args()
    study = Study(args.work)
    years = shift_climate(args.simulated / "years", args.era5, study.work / "years")
    data = (f"data.path={args.era5}", f"data.replay.path={years}")
    study.train("starter_pretrain", "starter-pretrained", *data)


if __name__ == "__main__":
    main()
