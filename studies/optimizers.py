"""Which optimiser learns most in equal time: short runs on the real global series."""

import argparse
from pathlib import Path

from studies.runner import Study

RATES = {"muon": (0.002, 0.006), "soap": (0.002, 0.006), "adamw": (0.001, 0.003)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--era5", type=Path, required=True, help="the global 2.5 degree series")
    parser.add_argument("--work", type=Path, required=True, help="for runs and results")
    parser.add_argument("--minutes", type=float, default=0.5, help="of each run")
    args = parser.parse_args()
    study = Study(args.work)
    settings = (
        f"data.path={args.era5}",
        f"minutes={args.minutes}",
        "data.train_until=2026-01-28",
        "data.validate_until=2026-02-04",
        "data.spin=72",
        "model.slabs=[]",
        "horizon.end=12h",
        "horizon.zero=false",
        "scoring.lead=24h",
        "validations=1",
    )
    rows = []
    for name, rates in RATES.items():
        for rate in rates:
            chosen = f"optimizer.name={name}", f"optimizer.lr={rate}"
            pipeline = study.train("pretrain", f"{name}-{rate}", *settings, *chosen)
            scores = pipeline.decoders[0].training.scores
            rows.append([name, rate, *(s.rmse for s in scores if s.variable == "msl")])
    study.table("Validation RMSE of msl, in Pa", ["optimiser", "rate", "6 h", "24 h"], rows)


if __name__ == "__main__":
    main()
