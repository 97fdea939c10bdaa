"""Whatever happens to a run's processes and its disk, it ends as an undisturbed one."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from ray.cluster_utils import Cluster

from tests.faults.commands import Place, is_alive

pytestmark = [pytest.mark.faults, pytest.mark.timeout(900)]

FATES = Path(__file__).with_name("fates.py")
COMMON = (
    *("name=a", "workers=8", "batch_size=8", "precision=float64", "data.train_size=96"),
    *("model=tests.user_models:normed", "optimizer.momentum=0.9", "stability.twins=3"),
    *("eval.every=4", "checkpoints.every_seconds=0"),
)
RUN = (
    *("dsgd", "run", *COMMON, "steps=48", f"algorithm={FATES}:Fated"),
    *("topology=base_k", "control.t_gamma=3"),
)
TWO = ("cluster.actors=2", "cluster.cpus_per_actor=0.5")
LOCAL, ON_ACTORS = (*RUN, "--local"), (*RUN, *TWO)
BASELINE = ("dsgd", "baseline", *COMMON, *TWO, "steps=16", f"loss={FATES}:fated_loss")
RESUME = ("dsgd", "resume", "a")
IMPATIENT = "cluster.hang_seconds=5"


def undisturbed(tmp_path_factory, words):
    with Place(tmp_path_factory.mktemp("undisturbed")) as place:
        place.start(*words).ends(0)
    return place


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return undisturbed(tmp_path_factory, LOCAL)


@pytest.fixture(scope="module")
def on_actors(tmp_path_factory):
    return undisturbed(tmp_path_factory, ON_ACTORS)


def test_dead_and_hung_actors_are_replaced_and_slow_ones_are_not(place, on_actors):
    place.plan({10: "wait", 18: "wait", 26: "sleep", 34: "compute", 42: "wait"})
    run = place.start(*ON_ACTORS, IMPATIENT, "cluster.retries=1")  # progress renews the retry
    killed = run.reaches(10)
    place.plan({0: "raise"})  # should it start over
    killed.kill()
    (stopped := run.reaches(18)).suspend()
    asleep, slow = run.reaches(26), run.reaches(34)
    assert run.reaches(42) == slow
    run.until(lambda: not is_alive(stopped) and not is_alive(asleep))
    run.release(42)
    run.ends(0)
    assert "actor 1 has not answered for 5 s" in run.said
    assert "none has computed for 5 s" in run.said
    for step, lost_at in zip(run.resumed_from, (10, 18, 26), strict=True):
        assert lost_at - 2 <= step <= lost_at
    place.assert_ends_as(on_actors)


def test_a_run_goes_on_with_fewer_actors_when_a_node_is_lost(place, local, monkeypatch):
    for name in ("FATES", "PYTHONPATH", "RAY_worker_niceness"):
        monkeypatch.setenv(name, place.environment[name])
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=1, include_dashboard=False)
        node = cluster.add_node(num_cpus=1)
        place.plan({10: "wait"})
        stated = "cluster.actors=2", "cluster.cpus_per_actor=1", "cluster.nodes=2"
        joined = f"cluster.address={cluster.address}", "cluster.wait_seconds=60"
        run = place.start(*RUN, *stated, *joined)
        run.reaches(10)
        place.plan({0: "raise"})
        cluster.remove_node(node, allow_graceful=False)
        with suppress(FileNotFoundError):
            run.release(10)
        run.ends(0)
    finally:
        cluster.shutdown()
    assert place.summary["actors"] == 1
    assert run.resumed_from[0] >= 8
    place.assert_ends_as(local, 1e-10)


def test_signals_save_the_run_and_leave_no_process(place, on_actors):
    starting = place.start(*ON_ACTORS)
    starting.until(lambda: any("gcs_server" in p.name() for p in filter(is_alive, starting.family)))
    starting.ctrl_c()
    starting.ends(130)
    assert not place.folder.exists()

    place.plan({11: "wait", 23: "wait", 34: "wait"})
    words = (*ON_ACTORS, "checkpoints.every_seconds=3600")
    for step, stop in ((11, lambda run: run.ctrl_c()), (23, lambda run: run.process.terminate())):
        run = place.start(*words)
        run.reaches(step)
        place.plan({0: "raise"})
        stop(run)
        run.says("Saving.")
        run.release(step)
        saved, words = run.ends(130).advice
        assert saved == step + 1
        place.assert_stopped("interrupted", "KILLED")

    recovering = place.start(*words)
    recovering.reaches(34).kill()
    recovering.says("with new actors")
    recovering.ctrl_c()
    saved, words = recovering.ends(130).advice
    assert saved >= 24
    place.assert_stopped("interrupted", "KILLED")
    place.start(*words).ends(0)
    place.assert_ends_as(on_actors)


def test_a_run_outlives_its_driver_the_retry_limit_and_an_error_of_the_users(place, on_actors):
    place.plan({10: "wait", 18: "die", 26: "raise"})
    run = place.start(*ON_ACTORS, "cluster.retries=1")
    run.reaches(10)
    place.plan({0: "raise"})
    run.process.kill()  # while one actor computes, and the other waits for it
    run.ends(-signal.SIGKILL)

    run = place.start(*RESUME, "checkpoints.every_seconds=3600").ends(1)
    assert "cluster.retries is 1" in run.said
    saved, words = run.advice
    assert 8 <= saved <= 10
    assert run.resumed_from == [saved, saved]
    place.assert_stopped("failed", "FAILED")

    (place.fates / "18").unlink()
    run = place.start(*words).ends(1, tracebacks=1)
    assert run.said.count("ZeroDivisionError: a slip of the user's") == 1
    assert 'fates.py", line' in run.said
    assert "with new actors" not in run.said
    place.start(*run.advice[1]).ends(0)
    place.assert_ends_as(on_actors)


def test_rival_commands_a_kill_in_a_save_and_a_cut_checkpoint_change_nothing(place, local):
    place.plan({10: "wait"})
    rivals = [place.start(*LOCAL) for _ in range(2)]
    rivals[0].until(lambda: any(rival.process.poll() for rival in rivals))
    run, loser = sorted(rivals, key=lambda rival: rival.process.poll() or 0)
    assert "already exists" in loser.ends(2).said
    run.reaches(10)
    assert "in use by another command" in place.start(*RESUME).ends(2).said

    place.plan({0: "raise", "saving": "wait"})
    run.release(10)
    run.reaches("saving").kill()
    run.ends(-signal.SIGKILL)
    draft, _, newest = sorted((place.folder / "checkpoints").iterdir())
    assert [file.name for file in draft.iterdir()] == ["part-0000.safetensors"]
    part = newest / "part-0000.safetensors"
    os.truncate(part, part.stat().st_size // 2)

    place.plan({18: "wait"})
    run = place.start(*RESUME)
    run.reaches(18)
    assert "in use by another command" in place.start(*RESUME).ends(2).said
    run.release(18)
    assert f"{newest} is damaged" in run.ends(0).said
    assert not draft.exists()
    place.assert_ends_as(local)


@pytest.fixture
def small_disk(place):
    """The results folder is 16 MB of tmpfs for the commands. Yields it as they see it."""
    (results := place.folder.parent).mkdir()
    script = 'mount -t tmpfs -o size=16m tmpfs "$0" && echo mounted && exec cat'
    if not all(map(shutil.which, ("unshare", "nsenter"))):
        pytest.skip("needs unshare and nsenter")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script, results], **pipes) as holder:
        if (answer := holder.stdout.readline().decode().strip()) != "mounted":
            pytest.skip(f"needs the right to mount a tmpfs: {answer}")
        inside = f"/proc/{holder.pid}/root"
        place.wrapper = [
            "nsenter",
            f"--target={holder.pid}",
            "--mount",
            f"--wd={inside}{place.path}",
        ]
        yield Path(f"{inside}{results}")


def fill(file, leave):
    with file.open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(4096))
    os.truncate(file, file.stat().st_size - leave)


def test_a_full_disk_costs_only_the_steps_since_the_last_checkpoint(place, local, small_disk):
    place.plan({6: "wait", 18: "wait"})
    run = place.start(*LOCAL)
    run.reaches(6)
    place.plan({0: "raise"})
    size = sum(file.stat().st_size for file in max(small_disk.glob("a/checkpoints/*")).iterdir())
    fill(small_disk / "filler", leave=size * 3 // 4)
    run.release(6)
    run.reaches(18)
    assert run.said.count("A checkpoint could not be written: No space left on device.") == 1

    fill(small_disk / "filler", leave=0)
    run.release(18)
    (error,) = (line for line in run.ends(1).said.splitlines() if line.startswith("error:"))
    assert error == f"error: cannot write to {place.folder}: No space left on device."
    saved, words = run.advice
    assert 4 <= saved <= 6

    (small_disk / "filler").unlink()
    assert place.start(*words).ends(0).resumed_from == [saved]
    shutil.copytree(small_disk, place.folder.parent, dirs_exist_ok=True)
    place.assert_ends_as(local)


def test_the_baseline_survives_a_signal_a_dead_process_and_a_hung_one(place, tmp_path_factory):
    # A process draws 4 batches a step, in the base run and in each twin: 256 in all, at most.
    place.plan({40: "wait"})
    run = place.start(*BASELINE, IMPATIENT)
    run.reaches(40)
    run.ctrl_c()
    run.says("Saving.")
    run.release(40)
    saved, words = run.ends(130).advice
    place.assert_stopped("interrupted", "KILLED")

    place.plan({30: "wait"})
    run = place.start(*words)
    killed = run.reaches(30)
    place.plan({20: "wait"})
    killed.kill()
    run.reaches(20).suspend()
    run.ends(0)
    assert "has not answered for 5 s" in run.said
    assert len(run.resumed_from) == 3
    assert min(run.resumed_from) == saved > 0
    place.assert_ends_as(undisturbed(tmp_path_factory, BASELINE))
