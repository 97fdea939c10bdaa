"""Which graph the workers gossip on."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from dsgd import graph_text, lookup
from dsgd.lookup import Source
from dsgd.settings import rules
from dsgd.settings.section import Section, setting


def _graph(value: Any) -> Source:
    if callable(value):
        return value
    text = str(value) if isinstance(value, str | PathLike) else graph_text.written(value)
    if not text:
        raise rules.Mismatch
    return lookup.canonical("topology", text)


@dataclass(frozen=True, kw_only=True)
class TopologySettings(Section):
    prefix = "topology."
    name: Source = setting(
        "ring",
        rules.Rule("a name, a file, a function, a networkx graph or a matrix", _graph, True),
        "A built-in graph, a file, or a networkx graph or a matrix, or a function giving one.",
    )
    args: dict[str, Any] = setting(
        {}, rules.mapping(), "Its arguments. It also gets `workers` and `seed` if it names them."
    )
    weights: str = setting(
        "auto",
        rules.one_of("auto", "metropolis", "uniform", "lazy", "given"),
        "`auto`, `metropolis`, `uniform` (one weight on all edges), `lazy` ((I + P)/2), "
        "or `given`: the graph's own edge weights.",
    )
