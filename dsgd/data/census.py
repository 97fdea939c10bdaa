"""How many examples of each class each worker holds, and how skewed that is."""

import csv
import io
from dataclasses import dataclass

import numpy as np

from dsgd.data.sampling import Indices
from dsgd.data.targets import Task


@dataclass(frozen=True)
class Census:
    counts: Indices
    """[workers, classes]. Data without classes has one column."""
    classes: list[str] | None

    @classmethod
    def of(cls, shards: list[Indices], labels: np.ndarray | None, task: Task) -> "Census":
        if labels is None or task.labels is None:
            return cls(np.array([[len(shard)] for shard in shards]), None)
        present, classes = np.unique(labels, return_inverse=True)
        counts = [np.bincount(classes[shard], minlength=len(present)) for shard in shards]
        names = [task.labels[index] for index in present] if task.is_indexed else present
        return cls(np.array(counts), [str(name) for name in names])

    @property
    def sizes(self) -> Indices:
        return self.counts.sum(1)

    @property
    def skews(self) -> np.ndarray:
        """The total variation distance from each worker's class mix to that of all the data."""
        overall = self.counts.sum(0) / self.counts.sum()
        return abs(self.counts / self.sizes[:, None] - overall).sum(1) / 2

    @property
    def effective_examples(self) -> float:
        """Kish's 1 / Σw²: an example of worker k has weight w = 1 / (workers · size of k)."""
        return float(len(self.counts) ** 2 / (1 / self.sizes).sum())

    def as_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        # With the prefix, no spreadsheet takes a name for a formula, and none repeats a column's.
        names = [f"class {' '.join(name.splitlines())}" for name in self.classes or []]
        csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(
            ["worker", "examples", *names]
        )
        table = np.column_stack([np.arange(len(self.counts)), self.sizes, self.counts])
        writer.writerows(table[:, : 2 + len(names)].tolist())
        return text.getvalue()
