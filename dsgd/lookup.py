"""One look-up for "a built-in name, `pkg.module:function` or `file.py:function`"."""

import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import re
import sys
import sysconfig
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from dsgd import graph_text
from dsgd.catalog import ALIASES, BUILT_IN
from dsgd.errors import InputError, suggest

Source = str | Callable[..., Any]
"""What a user names a model, dataset, loss, topology or algorithm by."""

IMPORT_PATH = re.compile(r"(?P<module>.+\.py|\w[\w.]*):(?P<attribute>\w[\w.]*)")

FILES = {
    "data": ["an .npz file", "an image folder"],
    "topology": ["an edge list, GraphML or matrix file"],
}
"""The kinds that a path may name too."""


def spelling(name: str) -> str:
    """Drop what people vary freely: `Fashion-MNIST` is `fashion_mnist`."""
    return re.sub(r"[-_ ]", "", name.lower())


def canonical(kind: str, source: Source) -> Source:
    """Check a source without importing it. Paths come back absolute."""
    if not isinstance(source, str) or (kind == "topology" and graph_text.is_graph(source)):
        return source
    for word, name in ({name: name for name in BUILT_IN[kind]} | ALIASES).items():
        if spelling(word) == spelling(source) and name in BUILT_IN[kind]:
            return name
    if match := IMPORT_PATH.fullmatch(source):
        if not match["module"].endswith(".py"):
            return source
        return f"{_existing(kind, match['module'])}:{match['attribute']}"
    if source.endswith(".py"):
        raise InputError(f"{kind}: name the function in the file too, as in {source}:build.")
    if kind in FILES and ("." in source or "/" in source or _exists(source)):
        return str(_existing(kind, source))
    forms = [*BUILT_IN[kind], *FILES.get(kind, [])]
    raise InputError(
        f"{kind}: there is no {source!r}.{suggest(source, BUILT_IN[kind])} "
        f"Use {', '.join([*forms, 'pkg.module:function'])} or file.py:function."
    )


def describe(source: Source) -> str:
    """The source as text, for config files and tables."""
    if isinstance(source, str):
        return graph_text.label(source) if graph_text.is_graph(source) else source
    if isinstance(source, partial):
        words = [*map(repr, source.args), *(f"{k}={v!r}" for k, v in source.keywords.items())]
        return f"{describe(source.func)}({', '.join(words)})"
    named = source if hasattr(source, "__qualname__") else type(source)
    return f"{named.__module__}:{named.__qualname__}"


def short_name(source: Source) -> str:
    """For a title or a legend: without its folder, file or module."""
    return describe(source).rpartition(":")[2].rpartition("/")[2]


def is_path(source: Source) -> bool:
    """Whether a canonical source names a file or a folder, rather than code."""
    return (
        isinstance(source, str) and Path(source).is_absolute() and not IMPORT_PATH.fullmatch(source)
    )


def plain(settings: Any) -> Any:
    """Settings as YAML and JSON can hold them: arrays as lists, and functions by name."""

    def stand_in(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        return describe(value) if callable(value) else str(value)

    return json.loads(json.dumps(settings, default=stand_in))


def identity(settings: Any) -> Hashable:
    """Equal for equal settings. Functions, arrays and other objects equal only themselves."""
    if isinstance(settings, Mapping):
        return frozenset((key, identity(value)) for key, value in settings.items())
    if isinstance(settings, list | tuple):
        return tuple(map(identity, settings))
    return repr(settings) if isinstance(settings, str | int | float | None) else id(settings)


def resolve(kind: str, source: Source) -> Callable[..., Any]:
    """Import the function or class that a canonical source names."""
    if not isinstance(source, str):
        return source
    location, _, attribute = BUILT_IN[kind].get(source, source).rpartition(":")
    try:
        if location.endswith(".py"):
            found: Any = _import_file(Path(location))
        else:
            if source not in BUILT_IN[kind]:
                _search(Path.cwd())
            found = importlib.import_module(location)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"{kind}: cannot import {location}: {error}.") from error
    for part in attribute.split("."):
        if not hasattr(found, part):
            raise InputError(f"{kind}: {location} has no {part!r}.{suggest(part, dir(found))}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{kind}: {source} is not a function or a class.")
    return found


def call(kind: str, function: Callable[..., Any], args: Mapping[str, Any], **offered: Any) -> Any:
    """Call with the user's `args`, and with each offered value that the function names."""
    signature = inspect.signature(function)
    named = signature.parameters
    arguments = {name: value for name, value in offered.items() if name in named} | dict(args)
    try:
        signature.bind_partial(**arguments)  # an unknown name explains more than a missing one
        signature.bind(**arguments)
    except TypeError as error:
        own = ", ".join(name for name in named if name not in offered) or "no arguments"
        raise InputError(f"{kind}.args: {error}. This {kind} takes {own}.") from None
    return function(**arguments)


def is_library(file: str) -> bool:
    """Whether a source file is Python's, an installed package's or ours, and so not the user's."""
    path = Path(file).resolve()
    ours = Path(__file__).resolve().parent
    roots = [Path(sysconfig.get_path("stdlib")).resolve(), ours]
    roots += [ours.with_name(name) for name in ("actors", "orchestrator", "tune_spaces")]
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return (
        file.startswith("<") or bool(installed) or any(path.is_relative_to(root) for root in roots)
    )


@contextmanager
def blamed_on(key: str, given: str, unless: type[Exception] = BdbQuit) -> Iterator[None]:
    """Report an error in users' code as bad input, with the line of theirs that it came from."""
    try:
        yield
    except (BdbQuit, unless):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not is_library(frame.filename)]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InputError(
            f"{key}: it fails on {given}{where}: {type(error).__name__}: {error}"
        ) from error


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path)).resolve()  # noqa: PTH111 (Path's raises on "~nobody")


def _existing(kind: str, text: str) -> Path:
    if not _exists(text):
        raise InputError(
            f"{kind}: {text if text.startswith('~') else Path.cwd() / text} does not exist."
        )
    return absolute(text)


def _exists(text: str) -> bool:
    try:
        return absolute(text).exists()
    except (OSError, ValueError):  # too long for a path, or with a NUL
        return False


def _search(folder: Path) -> None:
    """Let imports find `folder` first, as Python does for a script's folder."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _import_file(path: Path) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    _search(root)
    if root != path.parent:
        parts = path.relative_to(root).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # The digest keeps apart two files of one name, and an edited file from its old self.
    code = path.read_bytes()
    name = f"dsgd_user_{hashlib.sha256(bytes(path) + code).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
