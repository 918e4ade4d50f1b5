"""Start the services, forecast over gRPC, and draw a map: `make demo [INPUT=file]`."""

import subprocess
import sys
from pathlib import Path

SAMPLE = Path(__file__).with_name("starter_output_not_an_analysis.nc")
FORECAST, MAP = Path("out/demo/forecast.nc"), Path("out/demo/map.png")
LOG = Path("out/demo/serve.log")
LATENTCAST = [sys.executable, "-m", "latentcast_cli"]


def latentcast(*words: str | Path) -> None:
    print("$ latentcast", *words, flush=True)
    if status := subprocess.call([*LATENTCAST, *words]):
        sys.exit(status)


def main() -> None:
    analysis = Path(sys.argv[1]).expanduser() if len(sys.argv) > 1 else SAMPLE
    if analysis == SAMPLE:
        print("The start is a state that `starter` itself produced. It is not real weather.")
    FORECAST.parent.mkdir(parents=True, exist_ok=True)
    print("$ latentcast serve --port 0", flush=True)
    command = [*LATENTCAST, "serve", "--port", "0"]
    with (
        LOG.open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            ready = next((line for line in server.stdout or () if line.startswith("Serving")), "")
            if not ready:
                sys.exit(f"The services did not start:\n{LOG.read_text()}")
            print(ready, end="")
            where = ["--server", ready.split()[-1], "-o", FORECAST, "--overwrite"]
            latentcast("forecast", analysis, "--lead", "72h", *where)
        finally:
            server.terminate()
    latentcast("plot", FORECAST, "--lead", "24h", "-o", MAP, "--overwrite")


if __name__ == "__main__":
    main()
