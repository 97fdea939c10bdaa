"""A picture of the split: each worker's examples by class, and each worker's class mix."""

import io
import warnings

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dsgd import Experiment
from dsgd.data.census import Census
from dsgd.settings.data import BY_CLASS
from orchestrator.picture import BLUE
from orchestrator.tables import counted

MAX_NAMED = 20
"""Beyond this many classes, neither colours nor names can be told apart."""


def scheme_of(experiment: Experiment) -> str:
    data = experiment.data
    key = BY_CLASS.get(data.partition)
    return data.partition + (f", {key}={getattr(data, key):g}" if key else "")


def draw_partition(census: Census, experiment: Experiment, file_format: str = "png") -> bytes:
    figure = Figure(figsize=(10, 6 if census.classes else 3.5), layout="constrained")
    panels = figure.subplots(2 if census.classes else 1, sharex=True, squeeze=False)[:, 0]
    title = f"{scheme_of(experiment)}: {counted(int(census.sizes.sum()), 'example')} on "
    title += counted(len(census.counts), "worker")
    figure.suptitle(title + f", mean skew {census.skews.mean():.2f}" * bool(census.classes))
    _draw_sizes(panels[0], census)
    if census.classes:
        _draw_mixes(panels[1], census)
    panels[-1].set(xlabel="worker", xlim=(-0.5, len(census.counts) - 0.5))
    panels[-1].xaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters in names that the font lacks
        figure.savefig(content, dpi=130, format=file_format)
    return content.getvalue()


def _draw_sizes(axes: Axes, census: Census) -> None:
    edges = np.arange(len(census.counts) + 1) - 0.5
    if not census.classes or len(census.classes) > MAX_NAMED:
        axes.stairs(census.sizes, edges, fill=True, color=BLUE)
    else:
        colours = colormaps["tab10" if len(census.classes) <= 10 else "tab20"]
        tops = census.counts.cumsum(1).T
        layers = [
            axes.stairs(top, edges, baseline=top - own, fill=True, color=colours(index), lw=0)
            for index, (top, own) in enumerate(zip(tops, census.counts.T, strict=True))
        ]
        legend = axes.legend(
            layers,
            [" "] * len(layers),
            ncols=-(-len(layers) // 10),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=8,
            frameon=False,
        )
        for text, name in zip(legend.get_texts(), census.classes, strict=True):
            text.set(text=_shortened(name), parse_math=False)  # a legend hides names like "_a"
    if len(census.counts) <= 128:
        axes.vlines(edges, 0, census.sizes.max(), color="white", lw=min(2, 80 / len(edges)))
    axes.set(ylabel="examples", ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)


def _draw_mixes(axes: Axes, census: Census) -> None:
    mixes = census.counts.T / census.sizes
    image = axes.imshow(mixes, vmin=0, cmap="Blues", aspect="auto", origin="lower")
    bar = axes.inset_axes((1.015, 0, 0.015, 1))
    axes.figure.colorbar(image, bar, format=PercentFormatter(1), label="of the worker's examples")
    names = census.classes or []
    ticks = range(0, len(names), -(-len(names) // MAX_NAMED))
    axes.set_yticks(ticks, [_shortened(names[k]) for k in ticks], parse_math=False, fontsize=8)
    axes.set_ylabel("class")


def _shortened(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= 20 else f"{name[:19]}…"
