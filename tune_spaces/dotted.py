"""Nested settings by dotted keys."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def dotted(
    settings: Mapping[Any, Any],
    opens: Callable[[Mapping[Any, Any]], bool] = lambda _: True,
    prefix: str = "",
) -> Iterator[tuple[str, Any]]:
    """An inner mapping stays one value unless it `opens`. By default an empty one gives nothing."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and opens(value):
            yield from dotted(value, opens, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
