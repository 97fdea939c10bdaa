"""Going on with a stored run, sweep or study. Importing this is quick, and so are its errors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsgd import Experiment, InputError, lookup
from dsgd.errors import suggest
from dsgd.settings.experiment import KEYS, RUN_NAME, merged
from orchestrator import studies, sweeps
from orchestrator.code import check_unchanged
from orchestrator.config import load_experiment, load_space
from orchestrator.folder import SUMMARY, Folder, locked, names_in
from orchestrator.studies.spaces import STUDY_TAG
from orchestrator.yaml_text import read_yaml
from tune_spaces.dotted import dotted
from tune_spaces.overrides import overridden

if TYPE_CHECKING:
    from orchestrator.runs import Run
    from orchestrator.sweeps.results import Sweep

PLACEMENT = (
    *("cluster.", "checkpoints.", "device", "fast_path", "gpu_fast_path", "data.root"),
    *("stability.folder", "stability.memory_gb"),
)
"""The keys that say where and how a run trains, and not what it computes."""
FILES = ("data.name", "data.order", "topology.name")
"""These may move, since checksums judge them."""
CODE = ("model.name", "loss", "algorithm.name", "data.collate", "metrics.")


@dataclass(frozen=True, kw_only=True)
class EndedRun:
    """What `resume` gives for a run that had nothing left to do."""

    status: str
    folder: Path
    mlflow_run_id: str | None
    actors: int
    step: int
    metrics: dict[str, float]


def resume(
    name: str | PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    results: str | PathLike[str] = "results",
    local: bool | None = None,
    changed_code: bool = False,
    mirror: str | None = None,
    progress: bool = True,
    verbose: bool = False,
) -> "Run | EndedRun | Sweep | studies.Study":
    """Go on from the last checkpoints. `overrides` may say where to train, or raise `steps`.

    `local` is by default as the run began.
    """
    options = {"progress": progress, "verbose": verbose, "mirror": mirror}
    with opened(name, lookup.absolute(results), mirror) as folder:
        if kind_of(folder) == "run":
            return resume_run(folder, overrides or {}, local, changed_code, **options)
        done = resume_sweep(folder, overrides or {}, local, changed_code, **options)
        return studies.of_sweep(done) if kind_of(folder) == "study" else done


@contextmanager
def opened(name: str | PathLike[str], results: Path, mirror: str | None) -> Iterator[Folder]:
    """A name in `results`, which is fetched from the mirror if need be, or a path inside it."""
    path = (results / name) if Path(name).name == str(name) else lookup.absolute(name)
    RUN_NAME.apply("resume", path.name[:60])
    if path.parent.resolve() != results.resolve():
        raise InputError(
            f"resume: {name} is not directly in {results}. Give the name of a run, a sweep or a "
            "study, and the folder that holds it as --results."
        )
    if mirror and not path.exists():
        from orchestrator.mirror import fetch

        path = fetch(mirror, path.name, results)
    if not (path / SUMMARY).is_file():
        missing = f"there is no {path}.{suggest(path.name, names_in(results))}"
        empty = f"{path} holds no run that began. Remove it, and start again."
        raise InputError(f"resume: {empty if path.exists() else missing}")
    with locked(path):
        yield Folder(path)


def kind_of(folder: Folder) -> str:
    if folder.read_summary().get("kind") != "sweep":
        return "run"
    return "study" if STUDY_TAG in (folder.path / "space.yaml").read_text("utf-8") else "sweep"


def resume_run(
    folder: Folder,
    overrides: Mapping[str, Any],
    local: bool | None,
    changed_code: bool,
    **options: Any,
) -> "Run | EndedRun":
    summary, changes = folder.read_summary(), dict(dotted(merged(overrides), opens=bool))
    # A function that has no file is passed again, by its name.
    given = [key for key, value in changes.items() if callable(value) and key.startswith(CODE)]
    _check_keys(changes, (*PLACEMENT, "steps", *FILES, *given, *CODE * changed_code))
    config = read_yaml(folder.path / "config.yaml", typed=False)
    steps = KEYS["steps"].apply("steps", changes.get("steps", config["steps"]))
    if summary["status"] == "diverged" and steps != config["steps"]:
        raise InputError("steps: the run has diverged. Start a new one with a lower optimizer.lr.")
    if summary["status"] in ("finished", "diverged") and steps == config["steps"]:
        from orchestrator.runs import complete_tracking

        tracking = {"tracking.experiment": config["tracking"]["experiment"]}
        complete_tracking(folder, Experiment.from_dict(tracking), **options)  # needs no code
        facts = {key: summary[key] for key in ("status", "actors", "step", "metrics")}
        run_id = folder.read_summary()["mlflow_run_id"]
        return EndedRun(folder=folder.path, mlflow_run_id=run_id, **facts)
    if not changed_code:
        check_unchanged(summary.get("code", {}))
    if local is None:
        local = not summary["actors"] and not any(key.startswith("cluster.") for key in changes)
    experiment = _stored_experiment(folder, changes)
    from orchestrator.runs import go_on

    return go_on(folder, experiment, config["steps"], local, **options)


def resume_sweep(
    folder: Folder,
    overrides: Mapping[str, Any],
    local: bool | None,
    changed_code: bool,
    **options: Any,
) -> "Sweep":
    if local:
        raise InputError("--local: a sweep's trials run on Ray Tune. Leave it out.")
    changes = dict(dotted(merged(overrides), opens=bool))
    _check_keys(changes, (*PLACEMENT, "concurrent_trials", "max_seconds"))
    if not changed_code:
        check_unchanged(folder.read_summary().get("code", {}))
    space = overridden(load_space(folder.path / "space.yaml"), changes)
    return sweeps.start(space, "", folder.path.parent, earlier=folder, **options)


def _stored_experiment(folder: Folder, changes: Mapping[str, Any]) -> Experiment:
    """A stored path or function that is given anew is not looked for."""
    typed = {key: "builtins:object" if callable(value) else value for key, value in changes.items()}
    try:
        stored = load_experiment([str(folder.path / "config.yaml")], lookup.plain(typed))
    except InputError as error:
        moved = " If it has moved, name it again after the run's name." * (
            "not exist" in str(error)
        )
        raise InputError(f"{error}{moved}") from error
    return stored.override(changes)


def _check_keys(changes: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
    for key in changes:
        if not any(key == one or (one.endswith(".") and key.startswith(one)) for one in allowed):
            words = ", ".join(one + "*" * one.endswith(".") for one in allowed)
            raise InputError(f"{key}: it cannot change on the way. Here, only these can: {words}.")
