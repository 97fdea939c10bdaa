"""What can be checked of the deployment files without a host, a cloud or Docker."""

import re
import shlex
import subprocess
import tomllib
import warnings
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.deploy.machines import ROOT

DEPLOY = ROOT / "deploy"
CLUSTERS = ["hosts", "aws", "gcp"]


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def prepared(name):
    """The file as `ray up` sees it, with Ray's defaults for whatever it leaves out."""
    return prepare_config(load(f"{name}.yaml"))


def machines(name):
    return [kind["node_config"] for kind in prepared(name)["available_node_types"].values()]


def start_options(commands):
    with warnings.catch_warnings(action="ignore"):  # Ray's own use of pydantic
        from ray.scripts.scripts import start

    (arguments,) = (line.split("ray start")[1] for line in commands if "ray start" in line)
    return start.make_context("start", shlex.split(arguments)).params


def allowed(library):
    lines = (line.partition("#")[0] for line in (ROOT / "requirements.txt").read_text().split("\n"))
    required = (Requirement(line.strip()) for line in lines if line.strip())
    return next(found.specifier for found in required if found.name == library)


def pinned(dockerfile, name):
    return re.search(rf"^ARG {name}=(\S+)", (DEPLOY / dockerfile).read_text(), re.MULTILINE)[1]


def needed_to_install():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["setuptools"]["packages"]["find"]["include"]
    return {"pyproject.toml", "requirements.txt"} | {package.rstrip("*") for package in packages}


def test_the_root_cluster_file_is_the_one_for_your_own_hosts():
    assert (ROOT / "cluster.yaml").resolve() == (DEPLOY / "hosts.yaml").resolve()


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_cluster_file_passes_rays_schema(name):
    validate_config(prepared(name))


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_cluster_gets_what_installs_dsgd_and_no_more(name):
    mounts = prepared(name)["file_mounts"]
    assert set(mounts.values()) == needed_to_install() | {"deploy/node"}
    assert all((ROOT / source).exists() for source in mounts.values())
    assert all(Path(target).name == Path(source).name for target, source in mounts.items())


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_cluster_has_a_token_a_private_dashboard_and_no_usage_statistics(name):
    config = prepared(name)
    head = start_options(config["head_start_ray_commands"])
    assert config["auth_mode"] == "token"
    assert head["dashboard_host"] == "127.0.0.1"
    assert head["disable_usage_stats"]
    assert start_options(config["worker_start_ray_commands"])["address"].endswith(
        f":{head['port']}"
    )
    assert not re.search(r"0\.0\.0\.0|::/0", str(config))


@pytest.mark.parametrize("name", ["aws", "gcp"])
def test_a_cloud_cluster_has_a_cpu_head_and_scales_gpu_workers(name):
    config = prepared(name)
    head = config["available_node_types"].pop(config["head_node_type"])
    (workers,) = config["available_node_types"].values()
    assert "GPU" not in head["resources"]
    assert workers["resources"]["GPU"] >= 1 and workers["resources"]["CPU"] >= 1
    assert workers["min_workers"] < workers["max_workers"] <= config["max_workers"]
    # Ray's default set-up would install its nightly build.
    assert "ray-wheels" not in str(config)


def test_no_cloud_machine_is_left_to_rays_default_firewall():
    """Ray opens SSH to everyone on AWS, and takes the default network on Google Cloud."""
    assert all(machine["SecurityGroupIds"] for machine in machines("aws"))
    for machine in machines("gcp"):
        (interface,) = machine["networkInterfaces"]
        assert Path(interface["subnetwork"]).name != "default"


def test_the_rayjob_and_its_image_agree_on_a_supported_ray():
    version = load("kubernetes/rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"]
    assert version == pinned("kubernetes/Dockerfile", "RAY_VERSION")
    assert version in allowed("ray")


def test_the_image_gets_what_installs_dsgd():
    lines = (DEPLOY / "kubernetes/Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    assert copied == needed_to_install() | {"README.md", "examples"}


def test_the_rayjob_is_private_and_writes_to_a_volume_that_outlives_it():
    job = load("kubernetes/rayjob.yaml")["spec"]
    cluster, words = job["rayClusterSpec"], shlex.split(job["entrypoint"])
    head = cluster["headGroupSpec"]
    assert cluster["authOptions"]["mode"] == "token"
    assert head["serviceType"] == "ClusterIP"
    nodes = 1 + sum(group["replicas"] for group in cluster["workerGroupSpecs"])
    assert f"cluster.nodes={nodes}" in words

    pod = head["template"]["spec"]
    mounts = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
    results = mounts[words[words.index("--results") + 1]]
    (volume,) = (volume for volume in pod["volumes"] if volume["name"] == results)
    claim = load("kubernetes/volume.yaml")["metadata"]["name"]
    assert volume["persistentVolumeClaim"]["claimName"] == claim
    assert load("kubernetes/reader.yaml")["spec"]["volumes"] == [volume]


def test_the_team_server_is_a_supported_mlflow_published_on_loopback_only():
    services = load("mlflow/compose.yaml")["services"]
    assert pinned("mlflow/Dockerfile", "MLFLOW_VERSION") in allowed("mlflow")
    (port,) = (port for service in services.values() for port in service.get("ports", []))
    assert port.startswith("127.0.0.1:")


def test_the_team_servers_secrets_have_no_default_and_git_ignores_their_file(tmp_path):
    secrets = [
        value
        for service in load("mlflow/compose.yaml")["services"].values()
        for name, value in service["environment"].items()
        if re.search("PASSWORD|SECRET", name)
    ]
    assert len(secrets) == 4
    assert all(re.fullmatch(r"\$\{\w+:\?[^}]*\}", value) for value in secrets)
    subprocess.run(["git", "init", "--quiet", "--bare", tmp_path], check=True)
    git = ["git", f"--git-dir={tmp_path}", f"--work-tree={ROOT}"]
    subprocess.run([*git, "check-ignore", "deploy/mlflow/.env"], cwd=ROOT, check=True)


def test_no_deployment_file_holds_a_secret():
    secret = re.compile(
        r"PRIVATE KEY-----|AKIA[0-9A-Z]{16}|\b[0-9a-f]{32,}\b|://[^/\s]+:[^/\s]+@"
        r"|(?i:password|auth_token)\s*[=:]\s*[\"']?\w"
    )
    files = [path for path in DEPLOY.rglob("*") if path.is_file() and path.name != ".env"]
    assert files
    assert [path for path in files if secret.search(path.read_text())] == []
