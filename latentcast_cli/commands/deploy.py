"""`latentcast deploy`"""

import argparse
import os
from contextlib import closing
from pathlib import Path

from latentcast.connection import Connection, tokens_in
from latentcast.errors import InputError
from latentcast.v1.gateway_pb2 import DeployRequest, DeployStep
from latentcast.wire import transport
from latentcast.wire.chunks import CHUNK_BYTES, parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pipeline", nargs="?", metavar="PIPELINE", help="a file, or a name in the server's store")
    add("--server", required=True, metavar="HOST:PORT", help="grpcs://HOST:PORT for TLS")
    add(
        "--rollback",
        action="store_true",
        help="undo the last deploy; with PIPELINE, only if that runs",
    )
    add("--as", dest="served_as", metavar="NAME", help="default: that of the server's default")
    add("--dry-run", action="store_true", help="show the plan and check it, but change nothing")
    add("--token-file", type=Path, metavar="FILE", help="default: $LATENTCAST_DEPLOY_TOKEN")


def run(args: argparse.Namespace) -> None:
    request = DeployRequest(served_as=args.served_as, dry_run=args.dry_run)
    if args.rollback:
        request.rollback, request.undoing = True, Path(args.pipeline or "").name
    elif not args.pipeline:
        raise InputError("Give a pipeline to deploy, or --rollback.")
    elif "/" in args.pipeline or args.pipeline.lower().endswith((".yaml", ".yml")):
        with (path := Path(args.pipeline).expanduser()).open("rb") as file:
            request.file.name, request.file.content = path.name, file.read(CHUNK_BYTES)
    else:
        request.name = args.pipeline
    with (
        closing(Connection(args.server, token=_token(args.token_file))) as connection,
        connection.call(transport.DEPLOY, request.SerializeToString(), None) as steps,
    ):
        for step in steps:
            print(parse(DeployStep, step).text, flush=True)


def _token(file: Path | None) -> str | None:
    if file is None:
        return os.environ.get("LATENTCAST_DEPLOY_TOKEN")
    return next(iter(tokens_in(file)), None)
