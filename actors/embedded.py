"""A private cluster on this machine: on loopback, behind a token, and telling no one."""

import os
import secrets
import site
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import ray
import torch
from ray._private import ray_constants, services
from ray._private import worker as ray_worker

from actors import overrides
from actors.layout import Node
from dsgd.machine import machine_bytes


def this_machine() -> Node:
    """What an embedded cluster has. Hyperthreads add nothing to matrix products."""
    import joblib  # which other nodes need not have

    cores = joblib.cpu_count(only_physical_cores=True)
    return Node(cores, torch.cuda.device_count(), machine_bytes())


def is_embedded() -> bool:
    """Whether the connected cluster was started by this process, and so can never grow."""
    return bool(ray_worker.global_worker.node.head)


def start_embedded(stack: ExitStack, init: Callable[..., None]) -> None:
    """Start it with `init`, which takes the arguments of `ray.init`. It ends with `stack`."""
    # Ray has no arguments for these. Without the first it listens on every interface.
    stack.enter_context(overrides.attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
    lasting = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    stack.enter_context(
        overrides.environment(lasting | {"RAY_AUTH_MODE": "token"} | _token_location())
    )

    # Even with usage statistics off, Ray probes cloud metadata addresses unless its home holds
    # this file. Its daemons get such a home, and the actors get the user's back.
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="dsgd-ray-home-"))
    (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
    machine = this_machine()
    options = {
        "num_cpus": machine.cpus,
        "num_gpus": machine.gpus,
        "runtime_env": {"env_vars": {"HOME": str(Path.home())}},
    }
    stack.callback(ray.shutdown)  # before that home is removed
    # A signal to our process group must not end the daemons before we have cleaned up. Linux ends
    # them with us in any case, and elsewhere Ray relies on the group for that.
    launch = partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
    with (
        overrides.environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}),
        overrides.attribute(services, "ConsolePopen", launch),
    ):
        init("local", **options)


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
