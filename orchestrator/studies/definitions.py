"""The files in tune_spaces/studies/, which are the only list of the studies.

Each has a `title`, a `summary`, the `source` of its claims, and the layers of its space: `shared`,
`quick` and `paper`. Unless --protocol chooses one, it also names the `protocol` that it follows.
"""

from typing import Any

from orchestrator.yaml_text import read_yaml
from tune_spaces import STUDIES


def definition(name: str) -> dict[str, Any]:
    return read_yaml(STUDIES[name], typed=False)


def by_source() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in STUDIES:
        names.setdefault(definition(name)["source"], []).append(name)
    return names
