"""The tables, units and commands that all text for people shares."""

import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

MAX_NAMED = 8

stdout = Console(markup=False, highlight=False, emoji=False)
plain_table = partial(Table, box=box.SIMPLE_HEAD, pad_edge=False)


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        stdout.print(f"{name:<{width}}  {value}", soft_wrap=True)  # paths stay whole, to be copied


def cost_facts(seconds: float | None, memory_bytes: int, control: bool) -> dict[str, str]:
    time = "unknown: this machine has no GPU to time a step on"
    if seconds is not None:
        time = (
            f"about {duration(seconds)}, after start-up" + ", and control's extra rounds" * control
        )
    return {"time": time, "memory": f"about {size(memory_bytes)}, all processes together"}


def listed(items: Sequence[str]) -> str:
    if len(items) > MAX_NAMED:
        items = [*items[: MAX_NAMED - 1], f"{len(items) - MAX_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    return decimal(int(count))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def shortest(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command(*words: str, results: Path) -> str:
    """One that works when pasted, also if the virtual environment is not active."""
    script = Path(sys.executable).with_name("dsgd")
    is_on_path = Path(shutil.which("dsgd") or "").resolve() == script.resolve()
    program = shortest(script) if script.exists() and not is_on_path else "dsgd"
    elsewhere = ["--results", shortest(results)] * (results != Path("results").resolve())
    return shlex.join([program, *words, *elsewhere])


def command_on(folder: Path, verb: str, *more: str) -> str:
    return command(verb, folder.name, *more, results=folder.parent)
