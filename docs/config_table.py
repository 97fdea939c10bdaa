"""Rewrites the tables of keys from the settings themselves: `python docs/config_table.py`."""

import json
import re
from pathlib import Path

from dsgd import Experiment
from dsgd.settings.section import Section
from tune_spaces import SearchSpace

DOCS = Path(__file__).parent
PAGES: dict[Path, type[Section]] = {DOCS / "config.md": Experiment, DOCS / "sweeps.md": SearchSpace}


def table(settings: type[Section]) -> str:
    lines = ["| key | default | meaning |", "|---|---|---|"]
    for key, field in settings.leaves():
        default = json.dumps(field.default_factory()).strip('"')
        lines.append(f"| `{key}` | `{default}` | {field.metadata['doc']} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for page, settings in PAGES.items():
        text = page.read_text("utf-8")
        page.write_text(re.sub(r"(?m)^\| key \|.*\n(\|.*\n)*", table(settings), text), "utf-8")
