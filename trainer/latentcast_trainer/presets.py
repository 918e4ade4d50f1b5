"""The presets in `conf/`, read without Hydra so that benchmarks can use them anywhere."""

from pathlib import Path
from typing import Any

import yaml

from latentcast.fields import Field

CONF = Path(__file__).parent / "conf"


def preset_names(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def preset(group: str, name: str) -> dict[str, Any]:
    return yaml.safe_load((CONF / group / f"{name}.yaml").read_text())


def preset_fields(name: str) -> tuple[Field, ...]:
    table = preset("fields", name)
    aloft = (Field(v, float(level)) for v in table["upper_air"] for level in table["levels"])
    return (*map(Field, table["surface"]), *aloft)
