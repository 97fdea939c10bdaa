"""Joining the running Ray cluster, or starting a private one."""

import json
import logging
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants
from ray._private import utils as ray_utils
from ray._private import worker as ray_worker
from ray._private.services import canonicalize_bootstrap_address
from ray.exceptions import AuthenticationError

from actors import overrides
from actors.embedded import start_embedded
from dsgd.errors import InputError

log = logging.getLogger(__name__)


def find_cluster(address: str | None) -> str | None:
    """The address of the cluster to join, or None if an embedded one is to start."""
    if ray.is_initialized():
        return str(ray.get_runtime_context().gcs_address)
    named = address or os.environ.get("RAY_ADDRESS")
    try:
        found = canonicalize_bootstrap_address(address)  # type: ignore[arg-type]
    except (ConnectionError, ValueError) as error:
        raise InputError(
            f"cluster.address: found no Ray cluster at {named}. Give its head as host:port, "
            "or use cluster.address=local for an embedded one."
        ) from error
    if found is None:
        return None
    host, _, port = found.rpartition(":")
    try:  # Ray would retry for minutes
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        if named:
            raise InputError(
                f"cluster.address: nothing answers at {found} ({error}). Check the address, "
                "or use cluster.address=local for an embedded cluster."
            ) from error
        log.info("The Ray cluster last started here (%s) is gone.", found)
        return None
    return found


@contextmanager
def connected(
    address: str | None = None, *, dashboard: bool = False, verbose: bool = False
) -> Iterator[bool]:
    """Be connected to Ray within the block. Yields whether the connection ends with it.

    `dashboard` is whether an embedded cluster serves Ray's.
    """
    _refuse_shadowed_packages()
    if ray.is_initialized():
        yield False
        return
    found = find_cluster(address)
    with ExitStack() as stack:
        if found is None:
            start_embedded(stack, partial(_init, verbose=verbose, include_dashboard=dashboard))
        else:
            stack.callback(ray.shutdown)
            try:
                _init(found, verbose, runtime_env=_own_packages())
            except AuthenticationError as error:
                raise InputError(f"cluster.address: {found} refused us. {error}") from error
        yield True


def dashboard_address() -> str | None:
    """Of the connected cluster, if it serves one."""
    address = ray_worker.global_worker.node.webui_url
    return f"http://{address}" if address else None


def _own_packages() -> dict[str, Any]:
    """The nodes get this very copy of dsgd, whichever they have, if any."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    if job.get("runtime_env", {}).get("py_modules"):  # Ray refuses to merge the two
        return {}
    root = Path(__file__).parents[1]
    return {"py_modules": [str(root / name) for name in ("dsgd", "actors")]}


def _init(address: str, verbose: bool, **options: Any) -> None:
    # Under `uv run`, Ray would upload the working folder and start its workers through uv.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True  # no C++ stack dump on SIGTERM
    with (
        overrides.signals_deferred(),
        # Ray would take over SIGTERM for the rest of the process.
        overrides.attribute(ray_utils, "set_sigterm_handler", lambda handler: None),
        warnings.catch_warnings(action="default" if verbose else "ignore"),
    ):
        level = logging.INFO if verbose else logging.ERROR
        ray.init(address, log_to_driver=verbose, logging_level=level, **options)


def _refuse_shadowed_packages() -> None:
    """Ray's workers import from the working folder first."""

    def is_ours(path: Path) -> bool:  # this clone, or another
        return path.name == "__init__.py" and (path.parents[1] / "dsgd/catalog.py").exists()

    for name in ("actors", "dsgd"):
        found = PathFinder.find_spec(name, [str(Path.cwd())])
        if found and found.origin and not is_ours(Path(found.origin)):
            raise InputError(f"{found.origin} would hide dsgd's own {name} package. Rename it.")
