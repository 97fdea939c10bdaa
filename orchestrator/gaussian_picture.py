"""A picture of the Gaussian check: histogram, Q-Q plot, and correlation between workers."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr, ndtri

from dsgd.stability.gaussian import GaussianCheck
from orchestrator.picture import BLUE, GREY, ORANGE
from orchestrator.tables import counted

SHOWN_DEVIATIONS = 5
COLOURS = colormaps["RdBu_r"].with_extremes(bad=GREY)


def draw_gaussian_check(check: GaussianCheck, step: int) -> bytes:
    """A PNG."""
    figure = Figure(figsize=(13, 4.3), layout="constrained")
    histogram, quantiles, correlations = figure.subplots(1, 3)
    means = {name: values.mean() for name, values in check.statistics.items()}
    figure.suptitle(
        f"Weight differences in layer {check.layer} at step {step:,}, "
        f"{counted(len(check.statistics['skewness']), 'pair')}: skewness {means['skewness']:.2f}, "
        f"excess kurtosis {means['excess_kurtosis']:.2f}, KS distance {means['ks_distance']:.3f}",
        parse_math=False,
    )
    _draw_histogram(histogram, check.values)
    _draw_quantiles(quantiles, check.values)
    image = correlations.imshow(check.correlations, vmin=-1, vmax=1, cmap=COLOURS)
    figure.colorbar(image, shrink=0.9)
    shown, undefined = len(check.correlations), np.isnan(check.correlations).any()
    correlations.set(
        title="Correlation between workers" + "\n(grey: undefined)" * bool(undefined),
        xlabel="worker" + f" (the first {shown} of {check.workers:,})" * (shown < check.workers),
        ylabel="worker",
    )
    for axis in (correlations.xaxis, correlations.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    for axes in (histogram, quantiles):
        axes.legend(fontsize=9, loc="upper left")
        axes.spines[["top", "right"]].set_visible(False)
    content = io.BytesIO()
    figure.savefig(content, dpi=130, format="png")
    return content.getvalue()


def _draw_histogram(axes: Axes, values: np.ndarray) -> None:
    bins = int(np.clip(np.sqrt(len(values)), 15, 101)) | 1  # odd, so that 0 is within a bin
    counts, edges = np.histogram(values, bins, (-SHOWN_DEVIATIONS, SHOWN_DEVIATIONS))
    density = counts / len(values) / np.diff(edges)
    axes.stairs(density, edges, fill=True, color=BLUE, label="measured")
    z = np.linspace(-SHOWN_DEVIATIONS, SHOWN_DEVIATIONS, 200)
    axes.plot(z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi), color=ORANGE, label="Gaussian")
    label = "difference, standardized for each pair"
    axes.set(title="Histogram", xlabel=label, ylabel="density")


def _draw_quantiles(axes: Axes, values: np.ndarray) -> None:
    normal = np.linspace(-1, 1, min(len(values), 101)) * ndtri(1 - 0.5 / len(values))
    measured = np.quantile(values, ndtr(normal), method="hazen")
    axes.scatter(normal, measured, s=10, color=BLUE, label="measured")
    axes.plot(normal, normal, color=ORANGE, label="Gaussian")
    axes.set(title="Q-Q plot", xlabel="Gaussian quantile", ylabel="measured quantile")
