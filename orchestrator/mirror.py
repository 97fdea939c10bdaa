"""A copy of each folder elsewhere, so that a run survives the loss of the driver's machine."""

import logging
import os
import tempfile
import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from dsgd import InputError
from orchestrator.background import in_background
from orchestrator.folder import SUMMARY
from orchestrator.redaction import reason, redacted_uri
from orchestrator.remote import Remote, unusable
from orchestrator.replica import MANIFEST, Replica, checkpoint_of, is_hidden

log = logging.getLogger(__name__)

COPY_SECONDS = 2.0
RETRY_SECONDS = 30.0
ANSWER_SECONDS = 15.0
"""A store that has moved nothing for this long counts as down."""
CPU_SHARE = 0.02
"""Of a core, for looking through a sweep of thousands of folders."""


class Mirror:
    """Opening it or adding a folder may refuse; after that it stops nothing."""

    def __init__(self, uri: str, results: Path, name: str | None = None) -> None:
        """`name` is that of a new folder, which the mirror must not have."""

        def opened() -> Remote:
            remote = Remote(uri)
            if remote.folder and remote.folder.is_relative_to(results.resolve()):
                raise InputError(
                    f"--mirror: {remote.folder} is in --results. Choose another place."
                )
            remote.prove_writable()
            if name:
                Replica(remote, results / name).check_owner()
            return remote

        try:
            self._remote = in_background(opened).result(ANSWER_SECONDS)
        except Exception as error:
            raise unusable(uri, error) from None
        self._replicas: dict[Path, Replica] = {}
        self._closing, self._copying = threading.Event(), threading.Lock()
        self._is_failing = False

    def add(self, folder: Path) -> None:
        """After `close`, this makes one more copy."""
        if folder not in self._replicas:
            replica = Replica(self._remote, folder)
            with suppress(OSError):  # an outage: the check comes again before each copy
                in_background(replica.check_owner).result(ANSWER_SECONDS)
            self._replicas[folder] = replica
            if len(self._replicas) == 1:
                in_background(self._keep_copying)
        if self._closing.is_set() and not self._is_failing:
            self.close()

    def close(self) -> None:
        """Make the last copy, for as long as the store keeps taking it."""
        self._closing.set()
        self._remote.active_at = time.monotonic()
        copying = in_background(lambda: self._copy() or self._copy())
        while not wait([copying], 0.5).done:
            if time.monotonic() > self._remote.active_at + ANSWER_SECONDS:
                break
        if not (copying.done() and copying.result()):
            self._is_failing = True
            log.warning(
                "The copy in %s is behind. To complete it, run dsgd resume with the same --mirror.",
                redacted_uri(self._remote.uri),
            )

    def _keep_copying(self) -> None:
        pause = 0.0
        while not self._closing.wait(pause):
            began = time.thread_time()
            pause = COPY_SECONDS if self._copy() else min(2 * pause + 1, RETRY_SECONDS)
            pause = max(pause, min((time.thread_time() - began) / CPU_SHARE, RETRY_SECONDS))

    def _copy(self) -> bool:
        with self._copying:
            try:
                for replica in list(self._replicas.values()):
                    replica.update()
            except Exception as error:
                if not self._is_failing:
                    cause = reason(error, self._remote.uri)
                    log.warning("The mirror failed; the run folder has everything. %s.", cause)
                self._is_failing = True
            else:
                self._is_failing = False
            return not self._is_failing


def fetch(uri: str, name: str, results: Path) -> Path:
    """Download URI/NAME as results/NAME, which appears whole or not at all."""
    if "/" in name or is_hidden(name):
        raise InputError(f"{name!r} is not the name of a run. Give its folder's name alone.")
    if (folder := results / name).exists():
        raise InputError(f"{folder} already exists. Move it away, or choose another --results.")
    try:
        remote = in_background(partial(Remote, uri)).result(ANSWER_SECONDS)
        if in_background(partial(remote.read, f"{name}/{SUMMARY}")).result(ANSWER_SECONDS) is None:
            raise InputError(
                f"{name}: there is no such run in {results} or in {redacted_uri(uri)}. "
                "Check the name, and that --mirror is the one that the run had."
            )
        files = remote.listing(name)
        results.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetch-", dir=results) as scratch:
            for key, info in files.items():
                checkpoint = checkpoint_of(key)
                is_whole = not checkpoint or f"{checkpoint}/{MANIFEST}" in files
                if is_whole and key.startswith(f"{name}/") and not is_hidden(key):
                    (path := Path(scratch, key)).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        remote.download(key, file)
                    if info.mtime_ns:  # so that it does not count as changed
                        os.utime(path, ns=(info.mtime_ns, info.mtime_ns))
            Path(scratch, name).rename(folder)
    except Exception as error:
        raise unusable(uri, error) from None
    return folder
