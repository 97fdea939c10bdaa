"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import _thread
import logging
import signal
import threading
import time
from types import FrameType
from typing import Any, Self

log = logging.getLogger(__name__)

GRACE_SECONDS = 15.0
"""A run gets this long beyond its longest silence. The signal may have ended its cluster."""
ECHO_SECONDS = 0.5
"""A wrapper such as `timeout` passes on a signal that the process has also had itself."""


class Interrupts:
    """A step that is cut in two cannot be saved, so the first signal only sets `asked`."""

    def __init__(self) -> None:
        self.asked = threading.Event()
        self._before: dict[int, Any] = {}
        self._ended = threading.Event()
        self._news, self._longest, self._asked_at = time.monotonic(), 0.0, 0.0

    def __enter__(self) -> Self:
        self._ended.clear()
        if threading.current_thread() is threading.main_thread():
            for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(stop) in (signal.default_int_handler, signal.SIG_DFL):
                    self._before[stop] = signal.signal(stop, self._caught)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        for stop, handler in self._before.items():
            signal.signal(stop, handler)

    def alive(self) -> None:
        """The run has made progress."""
        now = time.monotonic()
        self._news, self._longest = now, max(self._longest, now - self._news)

    def _caught(self, number: int, frame: FrameType | None) -> None:
        if not self.asked.is_set():
            self._asked_at = time.monotonic()
            self.asked.set()
            threading.Thread(target=self._wait, args=[number], daemon=True).start()
        elif time.monotonic() > self._asked_at + ECHO_SECONDS:
            raise KeyboardInterrupt

    def _wait(self, number: int) -> None:
        log.info("Saving. Interrupt again to stop at once.")
        while not self._ended.wait(0.2):
            silence = time.monotonic() - max(self._news, self._asked_at)
            if silence > GRACE_SECONDS + self._longest:
                _thread.interrupt_main(signal.Signals(number))
                return
