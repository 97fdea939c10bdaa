"""Machines made of Linux namespaces, on a network that leads nowhere else.

Each has its own processes, address, home and /tmp. So a `ray stop` on one ends nothing outside it.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
USER = "ada"
HOME = f"/home/{USER}"
SUBNET = "10.77.0"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ("--pid", "--net", "--uts", "--mount")

# The machine's first process. It reaps orphans, and takes the rest with it when stdin closes.
BOOT = f"""
set -e
folder=$1 home=$2 name=$3
shift 3
mount --bind "$home" "$folder{HOME}"
for path; do
  mkdir -p "$folder$path"
  mount --bind -o ro "$path" "$folder$path"
done
for path in /etc/passwd /etc/hosts; do mount --bind "$folder$path" $path; done
for path in /run /dev/shm; do mount -t tmpfs tmpfs $path; done
if [[ $folder == /home/* ]]; then order="/tmp /home"; else order="/home /tmp"; fi
for path in $order; do mount --rbind "$folder$path" $path; done
hostname "$name"
ip link set lo up
echo up
cat
exit
"""


def require(*programs):
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("needs root on Linux")
    if missing := [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]:
        pytest.skip(f"needs {', '.join(missing)}")


def wait_until(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.5)
    return found


class Machine:
    def __init__(self, name, address, folder, home, visible):
        self.name, self.address, self.home, self.tmp = name, address, home, folder / "tmp"
        self._unshare = subprocess.Popen(
            [
                *("unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"),
                *("bash", "-c", BOOT, "boot", folder, home, name, *visible),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
        )
        assert self._unshare.stdout.readline() == b"up\n"
        self._init = psutil.Process(self._unshare.pid).children()[0]
        self.pid = self._init.pid

    def run(self, script, *, check=True, timeout=240):
        """Runs a line of bash in the user's home, with dsgd's environment active."""
        environment = {
            "HOME": HOME,
            "USER": USER,
            "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
            "LANG": "C.UTF-8",
        }
        enter = ["nsenter", f"--target={self.pid}", *NAMESPACES]
        done = subprocess.run(
            [*enter, "bash", "-ec", f"cd; {script}"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )
        assert not (check and done.returncode), f"{self.name}: {script}\n{done.stdout}"
        return done

    def start(self, script, log):
        """Leaves it running until the machine ends."""
        self.run(f"setsid bash -c {shlex.quote(script)} >{log} 2>&1 &")

    def processes(self):
        return self.run("ps -eo comm=").stdout.split()

    def listeners(self):
        return {line.split()[3] for line in self.run("ss -Htln").stdout.splitlines()}

    def bytes_sent(self):
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if "eth0:" in line)

    def close(self):
        self._unshare.communicate()


class Network(ExitStack):
    """A switch, which is also the default route that Ray finds a machine's address by."""

    def __init__(self, folder, names, *, shared_home=False, visible=()):
        super().__init__()
        require("unshare", "nsenter", "ip", "ss", "ps")
        if subprocess.run(["unshare", *NAMESPACES, "--fork", "true"]).returncode:
            pytest.skip("needs the right to create namespaces")
        self._folder = folder
        self._addresses = {n: f"{SUBNET}.{i}" for i, n in enumerate(["switch", *names], start=1)}
        # A machine's own /tmp and /home would hide these, if that is where they are.
        self._visible = sorted({sys.prefix, sys.base_prefix, *map(str, visible)})
        with ExitStack() as stack:
            switch = self._boot(stack, "switch", shared_home)
            switch.run(f"ip link add lan up type bridge; ip addr add {switch.address}/24 dev lan")
            self.machines = [self._boot(stack, name, shared_home) for name in names]
            for machine in self.machines:
                cable = f"{machine.name} up master lan type veth peer eth0 netns {machine.pid}"
                enter = ["nsenter", f"--target={switch.pid}", "--net"]
                command = [*enter, "ip", "link", "add", "name", *cable.split()]
                subprocess.run(command, env={"PATH": SYSTEM_PATH}, check=True)
                machine.run(
                    f"ip addr add {machine.address}/24 dev eth0; ip link set eth0 up; "
                    f"ip route add default via {switch.address}"
                )
            self.push(stack.pop_all())

    def _boot(self, stack, name, shared_home):
        folder = self._folder / name
        home = self._folder / "homes" / ("shared" if shared_home else name)
        for path in (folder / "etc", folder / "tmp", folder / HOME[1:], home):
            path.mkdir(parents=True, exist_ok=True)
        # Without this file, Ray asks cloud metadata addresses where it is.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        users = Path("/etc/passwd").read_text()
        (folder / "etc/passwd").write_text(f"{USER}:*:0:0::{HOME}:/bin/bash\n{users}")
        hosts = [f"{address} {host}\n" for host, address in self._addresses.items()]
        (folder / "etc/hosts").write_text("".join(["127.0.0.1 localhost\n", *hosts]))
        machine = Machine(name, self._addresses[name], folder, home, self._visible)
        stack.callback(machine.close)
        return machine
