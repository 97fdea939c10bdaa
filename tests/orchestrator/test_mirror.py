"""The mirror, in a plain folder and on a real S3 server."""

import json
import os
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from dsgd import Experiment, InputError
from orchestrator.display import Display
from orchestrator.mirror import Mirror, fetch
from orchestrator.remote import Remote
from orchestrator.replica import Replica
from orchestrator.session import Session
from tests.orchestrator.servers import Server, until


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("s3"), "moto.server", "--host")
    yield server
    server.kill()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": s3_server.address,
        "AWS_ENDPOINT_URL_S3": s3_server.address,
    }.items():
        monkeypatch.setenv(name, value)
    s3_server.start()
    s3 = boto3.resource("s3", endpoint_url=s3_server.address)
    return s3.create_bucket(Bucket=uuid.uuid4().hex)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.faults)])
def uri(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "the mirror")
    return f"s3://me:hun/ter2@{request.getfixturevalue('bucket').name}/my runs"


@pytest.fixture
def folder(tmp_path):
    return summarised(tmp_path / "results/a")


def summarised(folder, status="running", key="ours"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "summary.json").write_text(json.dumps({"status": status, "tracking": {"key": key}}))
    return folder


def save(run, number, content=b"weights"):
    """As a driver does: by a rename, keeping the newest two."""
    (draft := run / "checkpoints/.draft").mkdir(parents=True)
    (draft / "part").write_bytes(content)
    (draft / "checkpoint.json").write_text(json.dumps({"size": len(content)}))
    draft.rename(run / f"checkpoints/{number:06}")
    for old in sorted((run / "checkpoints").iterdir())[:-2]:
        shutil.rmtree(old.rename(run / "checkpoints/.old"))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def saves(uri):
    return sorted(name.split("/")[-2] for name in Remote(uri).listing("a") if "point.json" in name)


def test_a_session_copies_a_sweep_as_it_changes_and_fetch_brings_it_back(uri, folder, tmp_path):
    save(summarised(folder / "trial-000_lr=0.1,x/seed-0", key="child"), 1)
    (folder / ".lock").touch()
    with Session(Experiment(), None, folder.parent, Display(False), False, uri) as session:
        session.mirror(folder)
        (folder / "data.csv.gz").write_text("not compressed again")
        until(lambda: Remote(uri).read("a/data.csv.gz"), 10)
        summarised(folder, "finished")
    (folder / "report.html").touch()
    session.mirror(folder)
    (folder / ".lock").unlink()
    assert contents(fetch(uri, "a", tmp_path / "elsewhere")) == contents(folder)
    assert [path.name for path in (tmp_path / "elsewhere").iterdir()] == ["a"]


def test_only_what_changed_is_copied_even_after_a_fetch(folder, tmp_path):
    def copied(replica):
        def stamps():
            return {p: p.stat().st_mtime_ns for p in (tmp_path / "m").rglob("*") if p.is_file()}

        before = stamps()
        time.sleep(0.02)
        replica.update()
        return {path.name for path, stamp in stamps().items() if before.get(path) != stamp}

    save(folder, 1)
    (folder / "config.yaml").touch()
    (folder / "metrics.csv").write_text("1")
    replica = Replica(Remote(str(tmp_path / "m")), folder)
    assert len(copied(replica)) == 5
    assert not copied(replica)
    (folder / "metrics.csv").write_text("2")
    assert copied(replica) == {"metrics.csv"}
    fetched = fetch((tmp_path / "m").as_uri(), "a", tmp_path / "elsewhere")
    assert copied(Replica(Remote(str(tmp_path / "m")), fetched)) == {"summary.json"}


def test_old_checkpoints_go_once_a_newer_one_is_whole_or_the_run_is_over(uri, folder):
    replica = Replica(Remote(uri), folder)
    for number in (1, 2, 3):
        save(folder, number)
        replica.update()
    assert saves(uri) == ["000002", "000003"]
    shutil.rmtree(folder / "checkpoints")
    replica.update()
    assert saves(uri) == ["000002", "000003"]
    summarised(folder, "finished")
    Replica(Remote(uri), folder).update()
    assert list(Remote(uri).listing("a")) == ["a/summary.json"]


def test_a_checkpoint_that_was_saved_again_replaces_its_copy(uri, folder):
    save(folder, 1)
    Replica(Remote(uri), folder).update()
    shutil.rmtree(folder / "checkpoints")
    save(folder, 1, b"other weights")
    Replica(Remote(uri), folder).update()
    assert Remote(uri).read("a/checkpoints/000001/part") == b"other weights"


def test_an_upload_that_is_slower_than_the_saves_still_ends(folder, tmp_path):
    save(folder, 1)
    replica = Replica(Remote(uri := str(tmp_path / "m")), folder)
    replica.update()
    save(folder, 2, bytes(2**20))
    (pipe := tmp_path / "m/a/checkpoints/000002/.part.partial").parent.mkdir()
    os.mkfifo(pipe)  # the upload waits until it is read
    with ThreadPoolExecutor(1) as thread:
        copying = thread.submit(replica.update)
        with pipe.open("rb") as upload:
            save(folder, 3)
            save(folder, 4)
            assert saves(uri) == ["000001"]
            assert len(upload.read()) == 2**20
        copying.result()
    assert saves(uri) == ["000002"]


def test_another_runs_copy_and_the_neighbours_are_left_alone(uri, folder, tmp_path):
    Replica(Remote(uri), summarised(tmp_path / "results/ab", key="neighbour")).update()
    late = Mirror(uri, tmp_path / "other", "a")
    late.add(other := tmp_path / "other/a")
    Replica(Remote(uri), folder).update()
    before = {name: Remote(uri).read(name) for name in ("a/summary.json", "ab/summary.json")}
    save(summarised(other, key="theirs"), 1)
    late.close()
    with pytest.raises(InputError, match="another run"):
        Mirror(uri, tmp_path / "third", "a")
    with pytest.raises(InputError, match="another run"):
        Mirror(uri, tmp_path / "other").add(other)
    assert {name: Remote(uri).read(name) for name in before} == before
    assert not saves(uri)
    assert list(contents(fetch(uri, "a", tmp_path / "third"))) == ["summary.json"]


@pytest.mark.parametrize("name", ["b", "../a", "a/checkpoints", "", ".."])
def test_fetch_refuses_what_is_not_there(uri, folder, tmp_path, name):
    Replica(Remote(uri), folder).update()
    with pytest.raises(InputError, match=r"no such run|not the name") as refusal:
        fetch(uri, name, tmp_path / "elsewhere")
    assert "ter2" not in str(refusal.value)
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    "place", ["ftp://me:hunter2@127.0.0.1/x", "s3:/b", "s3://", "file", "results"]
)
def test_an_unusable_place_is_refused(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--mirror: ") as refusal:
        Mirror(place, tmp_path / "results")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.faults
def test_fetch_leaves_out_half_checkpoints_and_names_that_lead_outside(bucket, tmp_path):
    for key in ("summary.json", "../../out", "x/../../../out", "checkpoints/000001/part"):
        bucket.put_object(Key=f"a/{key}", Body=b"{}")
    fetch(f"s3://{bucket.name}", "a", tmp_path / "deep/results")
    assert list(contents(tmp_path)) == ["deep/results/a/summary.json"]
    with pytest.raises(InputError, match="--mirror: cannot use 's3://missing/x'"):
        Mirror("s3://me:hun/ter2@missing/x", tmp_path)


@pytest.mark.faults
def test_a_lost_store_stops_nothing_and_is_filled_again(bucket, s3_server, folder, caplog):
    mirror = Mirror(uri := f"s3://{bucket.name}", folder.parent)
    mirror.add(folder)
    save(folder, 1)
    until(lambda: saves(uri))
    s3_server.kill()  # it keeps its objects in memory
    (folder / "metrics.csv").touch()
    until(lambda: "The mirror failed" in caplog.text)
    s3_server.start()
    bucket.create()
    mirror.close()
    assert contents(fetch(uri, "a", folder.parent / "back")) == contents(folder)
    s3_server.kill()
    save(folder, 2)
    mirror.add(folder)
    assert "is behind" in caplog.text
