"""Rewrites the table in config.md from the settings themselves: `python docs/config_table.py`."""

import json
import re
from pathlib import Path

from dsgd import Experiment


def table() -> str:
    lines = ["| key | default | meaning |", "|---|---|---|"]
    for key, field in Experiment.leaves():
        default = json.dumps(field.default_factory()).strip('"')
        lines.append(f"| `{key}` | `{default}` | {field.metadata['doc']} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    page = Path(__file__).with_name("config.md")
    text = re.sub(r"^\| key \|.*\n(\|.*\n)*", table(), page.read_text("utf-8"), flags=re.MULTILINE)
    page.write_text(text, "utf-8")
