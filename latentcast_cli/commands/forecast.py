"""`latentcast forecast`"""

import argparse
import sys

import latentcast
from latentcast.forecasting import Forecasting
from latentcast.store import DEFAULT_PIPELINE
from latentcast.times import format_duration, format_time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files, folders, URLs, or gfs:, ifs: or era5: with latest or a time; "
        "SOURCE=INPUT to blend",
    )
    add("--lead", required=True, help="how far to forecast, such as 72h or 10d")
    add("-o", "--output", required=True, help="a .zarr, .nc, .grib2 or .csv path; may hold {init}")
    add("--overwrite", action="store_true", help="replace an existing output")
    add("--every", help="time between output leads (default: the longest step)")
    add("--init", metavar="TIME", help="a start, or START/END/STEP (default: the latest analysis)")
    add("--wait", help="how long to wait for a late live source, such as 45min (default: 0)")
    add("--allow-missing", action="append", metavar="SOURCE", help="blend without it if need be")
    add("--pipeline", metavar="NAME|FILE", help=f"default: {DEFAULT_PIPELINE}, or the server's")
    add("--encoder", metavar="NAME", help="default: the first whose fields the input holds")
    add(
        "--boundary", nargs="+", metavar="INPUT", help="a coarser forecast for a limited area's rim"
    )
    add("--variables", help="such as msl,t2m (default: all)")
    add("--levels", help="in hPa, such as 500,850 (default: all)")
    add("--area", help="NORTH,WEST,SOUTH,EAST in degrees")
    add("--points", help="LAT,LON pairs, or a stations file")
    add("--server", metavar="HOST:PORT", help="compute on this gateway instead of in process")


def run(args: argparse.Namespace) -> None:
    forecaster: Forecasting
    if args.server:
        forecaster = latentcast.Client(args.server, args.pipeline)
    else:
        forecaster = latentcast.Forecaster(args.pipeline or DEFAULT_PIPELINE)
    job = forecaster.write(
        args.inputs,
        args.lead,
        args.output,
        overwrite=args.overwrite,
        progress=True,
        every=args.every,
        init=args.init,
        encoder=args.encoder,
        boundary=args.boundary,
        wait=args.wait,
        allow_missing=args.allow_missing,
        variables=args.variables,
        levels=args.levels,
        area=args.area,
        points=args.points,
    )
    times, missing = job.starts.times, job.starts.missing
    starts = format_time(times[0]) if len(times) == 1 else f"{len(times)} starts"
    encoders = " + ".join(feed.encoder.ref for feed in job.starts.feeds.values())
    print(
        f"Wrote {args.output}: {format_duration(job.plan.leads[-1])} from {starts}, "
        f"by {job.plan.pipeline.record.name} with {encoders}."
    )
    if missing:
        listed = " ".join(map(format_time, missing))
        print(f"Cycles missing from the input ({len(missing)}): {listed}", file=sys.stderr)
