"""`latentcast gateway`"""

import argparse
from functools import partial
from importlib.util import find_spec

from latentcast_cli.existing_ray import find_services
from latentcast_cli.gateway_process import add_options, prepare, run_until_stopped
from latentcast_gateway.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It joins the Ray node on this machine. RAY_ADDRESS names that node's cluster."
    add_options(parser)


def run(args: argparse.Namespace) -> None:
    if not find_spec("ray"):
        raise ModuleNotFoundError(name="ray")
    store, pipeline, settings = prepare(args, Settings)
    run_until_stopped(store, pipeline, settings, partial(find_services, settings))
