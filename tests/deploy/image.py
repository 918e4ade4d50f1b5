"""The Dockerfile's steps, run without Docker: its files go under a folder of the test's."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tests.deploy.programs import ROOT, environment, run

DOCKERFILE = ROOT / "deploy" / "Dockerfile"


def steps(device):
    """The instructions of the last stage and of those that it is built on."""
    text = DOCKERFILE.read_text().replace("\\\n", "").replace("${DEVICE}", device)
    stages, current = {}, []
    for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        if word == "FROM":
            parent, _, name = rest.partition(" AS ")
            stages[name] = current = list(stages.get(parent, []))
        else:
            current.append((word, rest))
    return current


@dataclass
class Image:
    variables: dict = field(default_factory=dict)
    folder: Path = Path()
    user: str = "0"
    command: list = field(default_factory=list)


def build(root, outside=None):
    """The CPU image. It installs only if given `outside`, the variables that pip needs here."""
    image = Image()
    for word, rest in steps("cpu"):
        rest = rest.replace("/tmp/", f"{root}/tmp/").replace("/opt/", f"{root}/opt/")
        if word == "ENV":
            image.variables |= dict(pair.split("=", 1) for pair in shlex.split(rest))
        elif word == "WORKDIR":
            image.folder = Path(rest)
            image.folder.mkdir(parents=True, exist_ok=True)
        elif word == "USER":
            image.user = rest
        elif word == "CMD":
            image.command = json.loads(rest)
        elif word == "COPY" and outside:
            _copy(rest.removesuffix(" ."), image.folder)
        elif word == "RUN" and (outside or "pip" not in rest.split()):
            run(
                "sh", "-c", rest, cwd=image.folder, env=(outside or environment()) | image.variables
            )
        else:
            # The one ARG is left unset, so that torch comes from wherever pip is set to look.
            assert word in ("ARG", "COPY", "RUN")
    return image


def _copy(source, folder):
    rules = DOCKERFILE.with_suffix(".dockerignore").read_text().splitlines()
    context = [path for rule in rules if rule.startswith("!") for path in ROOT.glob(rule[1:])]
    for path in context:
        if source not in (".", path.name):
            continue
        if path.is_dir():
            shutil.copytree(path, folder / path.name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(path, folder)
