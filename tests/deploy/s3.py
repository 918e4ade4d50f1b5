"""SeaweedFS as a real S3-compatible server, on loopback and with no telemetry."""

import json
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from tests.deploy.programs import assert_on_loopback, environment, free_ports, need, running
from tests.serving.stacks import eventually

_MAKE_BUCKET = "import s3fs; s3 = s3fs.S3FileSystem(); s3.makedirs('bucket', exist_ok=True); "
_WRITE = "s3.pipe('bucket/ready', bytes(1 << 16)); s3.rm('bucket/ready')"


@contextmanager
def s3_server(folder, within=()):
    """Yields the variables that reach it. It has one bucket, `bucket`.

    `within` holds the words that run a command in a namespace with only loopback.
    """
    need("weed")
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    credentials = [{"accessKey": key, "secretKey": secret}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3").mkdir()
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def is_ready():
        assert server.poll() is None
        words = [*within, sys.executable, "-c", _MAKE_BUCKET + _WRITE]
        return not subprocess.run(words, env=environment(**variables)).returncode

    with (
        # The path of a socket must be short.
        tempfile.TemporaryDirectory(dir="/tmp") as sockets,
        running(
            log := folder / "s3.log",
            *(*within, "weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32"),
            *(f"-dir={folder}/s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
            *(f"-{part}.localSocket={sockets}/{part}" for part in ("s3", "filer")),
            *(f"-{name}={port}" for name, port in ports.items()),
            env=environment(HOME=str(folder)),
            cwd=folder,
        ) as server,
    ):
        eventually(lambda: server.poll() is not None or "S3 API Server" in log.read_text(), 120)
        eventually(is_ready, 120)
        if not within:
            assert_on_loopback(server)
        yield variables
