"""What a person sees while a run trains. It goes to stderr, leaving stdout for results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from rich import progress
from rich.console import Console
from rich.table import Column

from dsgd import lookup
from orchestrator.redaction import redacted
from orchestrator.tables import counted

if TYPE_CHECKING:
    from actors.messages import Began
    from dsgd.problem import Problem
    from dsgd.training.events import Event, Progress

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def headline(problem: "Problem") -> str:
    from dsgd.memory import parameter_count

    experiment = problem.experiment
    model, data, topology, algorithm = (
        lookup.describe(part.name).rpartition("/")[2]
        for part in (experiment.model, experiment.data, experiment.topology, experiment.algorithm)
    )
    return (
        f"{model} ({counted(parameter_count(problem), 'parameter')}) on {data} "
        f"({len(problem.splits['train']):,} examples), "
        f"{counted(experiment.workers, 'worker')}, {topology}, {algorithm}"
        + ", control" * experiment.control.is_on
        + f", {counted(experiment.stability.twins, 'twin')}" * (experiment.stability.twins > 0)
    )


class Display:
    """A progress bar on a terminal, and a line for each evaluation in a log."""

    def __init__(self, enabled: bool = True, animated: bool = True) -> None:
        """A bar that is not `animated` is drawn only on news, and leaves a debugger in peace."""
        self._enabled = enabled
        self._live = stderr.is_terminal or stderr.is_jupyter
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", table_column=Column(no_wrap=True)),
            progress.BarColumn(bar_width=16),
            progress.TextColumn("{task.fields[figures]}"),
            progress.TimeRemainingColumn(table_column=Column(min_width=8, no_wrap=True)),
            console=stderr,
            transient=True,
            auto_refresh=animated,
            redirect_stdout=animated,
            refresh_per_second=4,
            speed_estimate_period=600,  # long enough to take in the evaluations
            disable=not (enabled and self._live),
        )
        self._task = self._bar.add_task("", total=None, figures="")
        self._steps, self._validation = 0, ""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stage(self, description: str) -> None:
        self._bar.update(self._task, description=description, refresh=True)

    def begin(self, problem: "Problem", name: str, began: "Began") -> None:
        from dsgd.training.loop import total_steps

        self._steps = problem.experiment.steps
        self.say(f"Run {name}\n{headline(problem)}\n{began.layout}, {began.path} path")
        self._bar.reset(
            self._task, total=total_steps(problem), description="Evaluating", figures=""
        )

    def take(self, event: "Event") -> None:
        from dsgd.training.events import Evaluated, Progress, Started

        if isinstance(event, Progress):
            self._advanced(event)
        elif isinstance(event, Started) and event.done:
            self.say(f"Going on from the checkpoint at step {event.step:,}")
            self._bar.reset(self._task, completed=event.done, figures="")
        elif isinstance(event, Evaluated):
            self._evaluated(event.step, event.metrics)

    def count(self, done: int, total: int) -> None:
        """Of a sweep's trials."""
        description = f"{done}/{total} trials"
        self._bar.update(self._task, completed=done, total=total, description=description)

    def _advanced(self, now: "Progress") -> None:
        at, figures = self._at(now.step), f"loss {now.loss:.4g}  {self._validation}"
        if now.run == "pilot":
            at, figures = f"pilot {at}", ""
        elif now.run == "twins":
            figures += "  twins catching up"
        self._bar.update(
            self._task, completed=now.done, description=at, figures=figures, refresh=True
        )

    def _evaluated(self, step: int, metrics: Mapping[str, float]) -> None:
        self._validation = figures = f"val loss {metrics['val/loss']:.4g}"
        if "val/accuracy" in metrics:
            self._validation = f"val acc {metrics['val/accuracy']:.1%}"
            figures += f"  {self._validation}"
        if "stability/distributed" in metrics:
            figures += f"  stability {metrics['stability/distributed']:.3g}"
        if not self._live:
            self.say(f"{self._at(step)}  train loss {metrics['train/loss']:.4g}  {figures}")

    def _at(self, step: int) -> str:
        return f"step {step:>{len(str(self._steps))}}/{self._steps}"

    def say(self, text: str) -> None:
        if self._enabled:
            stderr.print(redacted(text))
