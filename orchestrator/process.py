"""How the command behaves as a process: signals, exit codes, logs and stdout."""

import atexit
import gc
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from rich.text import Text

from dsgd.errors import ClusterError, InputError
from orchestrator.display import stderr
from orchestrator.redaction import redacted


@contextmanager
def exit_codes() -> Iterator[None]:
    """0 when done, 2 on bad input, 130 when interrupted, and 1 on any other failure."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is signal.SIG_DFL:  # not under nohup
            signal.signal(stop, signal.default_int_handler)
    # The libraries leave millions of objects, which each collection would walk, also at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    except (InputError, ClusterError, ChildProcessError) as error:
        print(f"error: {redacted(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        # An actor's error holds its own traceback, in colour. Ours would only show the call.
        remote = type(error).__name__.startswith("RayTaskError")
        stderr.print(Text.from_ansi(redacted(error if remote else traceback.format_exc())))
        sys.exit(1)


def show_logs(verbose: bool) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            stderr.print(record.getMessage())  # above the progress bar, not through it

    for package in ("dsgd", "actors", "tune_spaces", "orchestrator"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.DEBUG if verbose else logging.INFO)
        logger.handlers, logger.propagate = [Handler()], False


@contextmanager
def stdout_reserved(reserved: bool) -> Iterator[None]:
    """Send whatever users' code and libraries print to stderr, so that stdout is only JSON."""
    original = os.dup(1)
    if reserved:
        os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
