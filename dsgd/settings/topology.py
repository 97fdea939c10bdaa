"""Which graph the workers gossip on."""

from dataclasses import dataclass
from typing import Any

from dsgd.lookup import Source
from dsgd.settings import rules
from dsgd.settings.section import Section, setting


@dataclass(frozen=True, kw_only=True)
class TopologySettings(Section):
    prefix = "topology."
    name: Source = setting(
        "ring", rules.source("topology"), "A built-in graph, or a function giving a networkx graph."
    )
    args: dict[str, Any] = setting(
        {}, rules.mapping(), "Its arguments. It also gets `workers` and `seed` if it names them."
    )
