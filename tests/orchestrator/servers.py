"""Real servers on loopback, which a test can start, freeze and kill."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from orchestrator.ui import answers


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Server:
    def __init__(self, folder, *command, **environment):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address, self.process = f"http://127.0.0.1:{self.port}", None
        self._folder, self._command, self._environment = folder, command, environment

    def start(self):
        if self.process is None:
            with (self._folder / "server.log").open("a") as log:
                self.process = subprocess.Popen(
                    [sys.executable, "-m", *self._command, "127.0.0.1", "--port", str(self.port)],
                    cwd=self._folder,
                    env=os.environ | self._environment,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            until(lambda: answers(self.address), 120)

    def kill(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            until(lambda: not answers(self.address))
            self.process = None

    @contextmanager
    def frozen(self):
        """It accepts connections, and serves them all once it wakes."""
        os.killpg(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGCONT)
