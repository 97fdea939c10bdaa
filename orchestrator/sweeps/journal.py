"""What a search has asked for, kept so that a resumed sweep asks for the same."""

import json
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tune_spaces.points import Point
from tune_spaces.searches import Search

Settle = Callable[[int, Point, bool], float | None]
"""Takes an earlier trial, and whether ASHA stopped it. Gives its loss, or None if it must go on."""


class Journal:
    """A line for each trial that is asked for, and one for each that ASHA stops."""

    def __init__(self, search: Search, folder: Path) -> None:
        self._search, self._path = search, folder / "search.jsonl"
        self._again: deque[tuple[int, Point]] = deque()
        self._next = 0

    def replay(self, settle: Settle) -> None:
        entries: dict[int, dict[str, Any]] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError):  # a line that a crash has cut short
                entry = json.loads(line)
                entries.setdefault(entry["trial"], {}).update(entry)
        while (entry := entries.get(self._next)) and (
            point := self._search.ask(self._next, entry["drawn"])
        ):
            loss = settle(self._next, point, "stopped_at" in entry)
            if "stopped_at" in entry:
                self._search.tell(self._next, entry["loss"], entry["stopped_at"])
            elif loss is None:
                self._again.append((self._next, point))
            else:
                self._search.tell(self._next, loss)
            self._next += 1

    def ask(self) -> tuple[int, Point] | None:
        if self._again:
            return self._again.popleft()
        if (point := self._search.ask(number := self._next)) is None:
            return None
        self._append(trial=number, drawn=self._search.drawn(number))
        self._next += 1
        return number, point

    def tell(self, trial: int, loss: float = math.nan, stopped_at: float | None = None) -> None:
        if stopped_at:
            self._append(trial=trial, loss=loss, stopped_at=stopped_at)
        self._search.tell(trial, loss, stopped_at)

    def _append(self, **entry: Any) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(entry)}")  # a new line, even after a cut one
