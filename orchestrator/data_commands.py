"""`dsgd partition` and `dsgd download`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dsgd import InputError, lookup
from dsgd.catalog import BUILT_IN, GENERATED
from dsgd.errors import suggest
from orchestrator.config import load_experiment
from orchestrator.folder import results_folder, strict_json
from orchestrator.options import Json, Picture, Results, Settings
from orchestrator.process import show_logs, stdout_reserved
from orchestrator.tables import counted, plain_table, print_facts, shortest, stdout

if TYPE_CHECKING:
    from dsgd.data.census import Census

PARTITION_EPILOG = """\b
Examples:
  dsgd partition data.partition=dirichlet data.alpha=0.1
  dsgd partition my.yaml data.partition=shards --picture split.pdf"""

DOWNLOAD_EPILOG = """\b
Examples:
  dsgd download mnist cifar10 --root /shared/data
  dsgd download resnet18"""

MAX_LISTED = 32
PICTURE_FORMATS = ("png", "pdf", "svg")
PRETRAINED = ("resnet18", "vgg11")
DOWNLOADS = [
    name for name in (*BUILT_IN["data"], *PRETRAINED) if name not in ("digits", *GENERATED)
]


def partition(
    settings: Settings = None,
    picture: Picture = None,
    results: Results = Path("results"),
    json: Json = False,
) -> None:
    """Show how a run splits its data among the workers, and draw it. Trains nothing."""
    show_logs(verbose=False)
    experiment = load_experiment(settings or [])
    file_format = (picture and picture.suffix[1:].lower()) or "png"
    if file_format not in PICTURE_FORMATS:
        raise InputError(f"--picture: cannot write {picture}. Name a .png, .pdf or .svg.")
    with stdout_reserved(json):
        from dsgd.data.cache import DataCache
        from dsgd.data.census import Census
        from dsgd.data.partition import split_among_workers
        from dsgd.preparation import implied
        from orchestrator.partition_picture import draw_partition, scheme_of

        experiment = implied(experiment)
        loaded = DataCache().load(experiment)
        shards = split_among_workers(experiment, len(loaded.splits["train"]), loaded.true_labels)
        census = Census.of(shards, loaded.true_labels, loaded.task)
        if picture is None:
            name = f"partition-{experiment.data.partition}-{experiment.workers}.png"
            picture = results_folder(lookup.absolute(results)) / name
        picture = lookup.absolute(picture)
        try:
            picture.write_bytes(draw_partition(census, experiment, file_format))
        except OSError as error:
            raise InputError(f"--picture: cannot write {picture}: {error.strerror}.") from error
    if not json:
        _print(census, scheme_of(experiment), picture)
        return
    report = {
        "partition": experiment.data.partition,
        "workers": experiment.workers,
        "sizes": census.sizes.tolist(),
        "effective_examples": census.effective_examples,
        "classes": census.classes,
        "counts": census.classes and census.counts.tolist(),
        "skew": census.classes and census.skews.mean(),
        "picture": picture,
    }
    print(strict_json(report))


def download(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help=f"{', '.join(DOWNLOADS)}.")],
    root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="As data.root.  [default: ~/.cache/dsgd]")
    ] = None,
    json: Json = False,
) -> None:
    """Fetch built-in sets or ImageNet weights, for nodes that are offline. Trains nothing."""
    show_logs(verbose=False)
    overrides = [word for word in names if word.startswith("data.root=")]
    folder = load_experiment(overrides, {"data.root": str(root)} if root else {}).data.folder
    wanted = dict.fromkeys(_downloadable(word) for word in names if word not in overrides)
    if not wanted:
        raise InputError(f"NAME: say what to download: {', '.join(DOWNLOADS)}.")
    with stdout_reserved(json):
        places = {name: _fetch(name, folder) for name in wanted}
    if json:
        print(strict_json({"status": "finished", "folders": places}))
    else:
        print_facts({k: f"in {own}" if own else "needs no download" for k, own in places.items()})


def _downloadable(word: str) -> str:
    for name in (*BUILT_IN["data"], *PRETRAINED):
        if lookup.spelling(name) == lookup.spelling(word):
            return name
    raise InputError(
        f"NAME: there is no {word!r} to download.{suggest(word, DOWNLOADS)} "
        f"Use {', '.join(DOWNLOADS)}."
    )


def _fetch(name: str, root: Path) -> Path | None:
    """Reading is what downloads, and it also shows that the files are whole."""
    if name in PRETRAINED:
        lookup.resolve("model", name)(input_shape=(3, 32, 32), classes=2, pretrained=True)
        from huggingface_hub.constants import HF_HUB_CACHE

        return Path(HF_HUB_CACHE)
    if name not in DOWNLOADS:
        return None
    lookup.call("data", lookup.resolve("data", name), {}, root=root)
    return root


def _print(census: "Census", scheme: str, picture: Path) -> None:
    sizes, skews, held = census.sizes, census.skews, (census.counts > 0).sum(1)
    facts = {
        "partition": f"{scheme}, {counted(len(sizes), 'worker')}",
        "examples": f"{sizes.sum():,}, {sizes.min():,} to {sizes.max():,} a worker",
        "effective": f"{census.effective_examples:,.0f} examples, as workers count equally",
    }
    if census.classes:
        facts["classes"] = f"{len(census.classes):,}, {held.min():,} to {held.max():,} a worker"
        facts["mean skew"] = f"{skews.mean():.3f} (0: every worker has the data's class mix)"
    print_facts(facts | {"picture": shortest(picture)})
    if not census.classes:
        return
    table = plain_table()
    for column in ("worker", "examples", "classes", "skew"):
        table.add_column(column, justify="right")
    table.add_column("largest classes")
    for k, counts in enumerate(census.counts[:MAX_LISTED]):
        largest = (-counts).argsort(kind="stable")[: min(3, held[k])]
        mix = ", ".join(f"{census.classes[c]} ({counts[c] / sizes[k]:.0%})" for c in largest)
        table.add_row(str(k), f"{sizes[k]:,}", str(held[k]), f"{skews[k]:.2f}", mix)
    if len(sizes) > MAX_LISTED:
        table.caption = f"The first {MAX_LISTED} workers. --json lists all."
    stdout.print(table)
