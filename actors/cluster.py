"""Joining the running Ray cluster, or starting a private one."""

import logging
import os
import secrets
import site
import socket
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import joblib
import ray
import torch
from ray._private import ray_constants
from ray._private.services import canonicalize_bootstrap_address
from ray._private.state import available_resources_per_node
from ray.exceptions import AuthenticationError

from actors.layout import Node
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
def connected(address: str | None = None, *, verbose: bool = False) -> Iterator[None]:
    """Be connected to Ray within the block. A connection that the caller made is left alone."""
    if ray.is_initialized():
        yield
        return
    found = find_cluster(address)
    options = {"log_to_driver": verbose, "logging_level": "INFO" if verbose else "ERROR"}
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        if found is None:
            _start_embedded(stack, options)
        else:
            try:
                _init(found, options)
            except AuthenticationError as error:
                raise InputError(f"cluster.address: {found} refused us. {error}") from error
        yield


def this_machine() -> Node:
    """What an embedded cluster has. Hyperthreads add nothing to matrix products."""
    return Node(cpus=joblib.cpu_count(only_physical_cores=True), gpus=torch.cuda.device_count())


def nodes(*, free: bool) -> list[Node]:
    """The connected cluster's nodes, with all their resources or those not in use."""
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    held = available_resources_per_node() if free else alive
    resources = (held.get(node_id, {}) for node_id in sorted(alive))
    return [Node(cpus=own.get("CPU", 0), gpus=int(own.get("GPU", 0))) for own in resources]


def _start_embedded(stack: ExitStack, options: dict[str, Any]) -> None:
    # Ray has no arguments for these. Without the first it listens on every interface.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    lasting = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    stack.enter_context(_environment(lasting | {"RAY_AUTH_MODE": "token"} | _token_location()))

    # Even with usage statistics off, Ray probes cloud metadata addresses unless its home holds
    # this file. Its daemons get such a home, and the actors get the user's back.
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="dsgd-ray-home-"))
    (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
    machine = this_machine()
    options = options | {
        "num_cpus": machine.cpus,
        "num_gpus": machine.gpus,
        "include_dashboard": False,
        "runtime_env": {"env_vars": {"HOME": str(Path.home())}},
    }
    stack.callback(ray.shutdown)  # before that home is removed
    with _environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
        _init("local", options)


def _token_location() -> dict[str, str]:
    """Ray's usual token file, made if need be, which its daemons would miss in another home."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    path = Path.home() / ".ray" / "auth_token"
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(32), end="", file=draft, flush=True)
        path.hardlink_to(draft.name)  # appears whole, private, and never over another token
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def _init(address: str, options: dict[str, Any]) -> None:
    # Under `uv run`, Ray would upload the working folder and start its workers through uv.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    with warnings.catch_warnings(action="default" if options["log_to_driver"] else "ignore"):
        ray.init(address, **options)


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)
