"""The batch script under a real Slurm, on two nodes that share a home."""

import json
import re
import subprocess
from dataclasses import dataclass

import pytest

from tests.deploy.machines import HOME, ROOT, Machine, Network, require, wait_until

pytestmark = pytest.mark.cluster

# Each node claims room for two jobs, whatever this machine has.
CONFIG = f"""
ClusterName=test
SlurmctldHost=one
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation={HOME}/state
SlurmdSpoolDir=/tmp/spool
GresTypes=gpu
NodeName=one,two CPUs=8 RealMemory=8000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""
DATA = """
import json
import os
from pathlib import Path

import ray
import torch
from torch.utils.data import TensorDataset


def points():
    x = torch.randn(200, 4)
    return [TensorDataset(x, (x[:, 0] > 0).long())] * 2


def metric(outputs, targets):
    if ray.is_initialized():
        nodes = {node["NodeManagerAddress"]: node["Resources"] for node in ray.nodes()}
        Path.home().joinpath(f"seen-{os.environ['SLURM_JOB_ID']}.json").write_text(json.dumps(nodes))
    return 0.0
"""
FIXED_PORTS = {6379, 8265, 10001, 10002, 44217, 44227, 52365}  # Ray's defaults
RUN = "run workers=4 device=cpu data=probe.py:points metrics.probe=probe.py:metric"


@dataclass
class Slurm:
    one: Machine
    two: Machine

    def run(self, command, **options):
        return self.one.run(f"export SLURM_CONF=~/slurm.conf; {command}", **options)

    def submit(self, options, arguments):
        script = ROOT / "deploy/slurm.sbatch"
        command = f"sbatch --parsable --mem=2000M {options} {script} {arguments}"
        return self.run(f"PYTHONPATH={ROOT} {command}").stdout.split()[-1]

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self.run(f"scontrol show job {job}").stdout)[1]

    def log(self, job):
        return (self.one.home / f"slurm-{job}.out").read_text()

    def exit_code(self, job):
        ended = {"COMPLETED", "FAILED", "CANCELLED"}
        wait_until(lambda: self.field(job, "JobState") in ended, 150, f"job {job} to end")
        return self.field(job, "ExitCode")

    def wait_for_training(self, name):
        file = self.one.home / "results" / name / "metrics.csv"
        wait_until(lambda: file.exists() and file.read_text().count("\n") > 2, 120, name)

    def summary(self, name):
        return json.loads((self.one.home / "results" / name / "summary.json").read_text())

    def seen(self, job):
        return json.loads((self.one.home / f"seen-{job}.json").read_text())

    def assert_nothing_is_left(self):
        for node in (self.one, self.two):
            assert not {"raylet", "gcs_server", "ray", "dsgd"} & set(node.processes())
            assert not [*node.tmp.glob("dsgd-[0-9]*"), *node.tmp.glob("ray/*")]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    require("slurmctld", "slurmd", "sbatch")
    folder = tmp_path_factory.mktemp("slurm")
    with Network(folder, ["one", "two"], shared_home=True, visible=[ROOT]) as network:
        slurm = Slurm(*network.machines)
        home = slurm.one.home
        (home / "slurm.conf").write_text(CONFIG)
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (home / "probe.py").write_text(DATA)
        slurm.one.start("SLURM_CONF=~/slurm.conf slurmctld -D", log="slurmctld.log")
        for node in network.machines:
            node.start("SLURM_CONF=~/slurm.conf slurmd -D", log=f"slurmd-{node.name}.log")
        states = "sinfo --noheader --Node --format=%t"
        wait_until(lambda: slurm.run(states, check=False).stdout.count("idle") == 2, 60, "Slurm")
        yield slurm


def test_jobs_share_nodes_but_not_clusters_and_a_requeued_one_resumes(slurm):
    endless = f"{RUN} name=long steps=100000000 eval.every=2000 checkpoints.every_seconds=1"
    long = slurm.submit("--nodes=1 --nodelist=one --cpus-per-task=1", endless)
    wide = slurm.submit(
        "--nodes=2 --cpus-per-task=2 --gpus-per-node=1",
        f"{RUN} name=wide steps=20 cluster.actors=2 cluster.cpus_per_actor=2",
    )
    slurm.wait_for_training("long")
    assert not FIXED_PORTS & {int(address.split(":")[-1]) for address in slurm.one.listeners()}
    assert slurm.exit_code(wide) == "0:0", slurm.log(wide)
    both = [slurm.one.address, slurm.two.address]
    assert sorted(slurm.summary("wide")["hosts"]) == both
    assert sorted(slurm.seen(wide)) == both
    for node in slurm.seen(wide).values():
        assert (node["CPU"], node["GPU"]) == (2, 1)
        assert node["memory"] + node["object_store_memory"] == pytest.approx(2000 * 2**20, rel=0.01)

    curve = slurm.one.home / "results/long/metrics.csv"
    size = curve.stat().st_size
    wait_until(lambda: curve.stat().st_size > size, 60, "the other job to train on")

    slurm.run(f"scontrol requeue {long}")
    wait_until(lambda: slurm.field(long, "JobState") == "PENDING", 60, "the job to be requeued")
    slurm.assert_nothing_is_left()
    first_try, run_id = curve.read_text().splitlines(), slurm.summary("long")["mlflow_run_id"]
    slurm.run(f"scontrol update job={long} StartTime=now")
    wait_until(lambda: "Going on from the checkpoint" in slurm.log(long), 180, "the job to resume")
    wait_until(lambda: curve.read_text().count("\n") > len(first_try), 60, "it to train on")
    assert curve.read_text().splitlines()[:2] == first_try[:2]

    slurm.run(f"scancel --batch --signal=TERM {long}")  # the warning before the time limit
    assert slurm.exit_code(long) == "130:0", slurm.log(long)
    summary = slurm.summary("long")
    assert (summary["status"], summary["mlflow_run_id"]) == ("interrupted", run_id)
    (node,) = slurm.seen(long).values()
    assert (node["CPU"], node.get("GPU")) == (1, None)
    slurm.assert_nothing_is_left()


def test_bad_input_ends_the_job_with_2_and_leaves_nothing(slurm):
    job = slurm.submit("--nodes=2 --cpus-per-task=1", "run topology=nonsense")
    assert slurm.exit_code(job) == "2:0", slurm.log(job)
    assert "error: topology" in slurm.log(job)
    slurm.assert_nothing_is_left()


def test_the_scripts_pass_shellcheck():
    require("shellcheck")
    subprocess.run(
        ["shellcheck", "node/install.sh", "slurm.sbatch"], cwd=ROOT / "deploy", check=True
    )
