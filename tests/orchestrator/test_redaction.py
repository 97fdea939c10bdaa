import json
import logging

import pytest

from orchestrator.redaction import reason, redact_logs, redacted, redacted_file


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("http://me:hunter2@host:5000/x", "http://host:5000/x"),
        ("https://hunter2@host/x", "https://host/x"),
        ("postgresql://me@lab.org:hun@ter2@host/db", "postgresql://host/db"),
        ("s3://KEY:hun/ter+2@bucket/runs", "s3://bucket/runs"),
        ("see https://h/x?a=1&token=hunter2&b=2.", "see https://h/x?a=1&token=***&b=2."),
        ("with url: /x?sv=1&sig=hun%2Fter2 (failed)", "with url: /x?sv=1&sig=*** (failed)"),
        (
            "https://h?X-Amz-Credential=a/b&X-Amz-Date=1",
            "https://h?X-Amz-Credential=***&X-Amz-Date=***",
        ),
        ("mysql://h/db?Password=hun,ter2", "mysql://h/db?Password=***"),
        ("['http://a:1/x', 'ftp://u:hunter2@b']", "['http://a:1/x', 'ftp://b']"),
        (
            "http://h:1/x by me@lab.org, s3://b/a@2?n=1",
            "http://h:1/x by me@lab.org, s3://b/a@2?n=1",
        ),
    ],
)
def test_only_the_secrets_go(text, clean):
    assert redacted(text) == clean


def test_an_error_that_quotes_the_password_alone_loses_it():
    error = ValueError("invalid port 'hun ter2'\nmore")
    assert reason(error, "mysql://me:hun%20ter2@host") == "invalid port '***'"


def test_files_stay_well_formed(tmp_path):
    (tmp_path / "a.csv").write_text("uri,n\nhttp://h?token=hunter2,7\n")
    assert redacted_file(tmp_path / "a.csv") == b"uri,n\nhttp://h?token=***,7\n"
    (tmp_path / "a.json").write_text(json.dumps(['at "http://h?token=hunter2"', 7]))
    assert json.loads(redacted_file(tmp_path / "a.json")) == ['at "http://h?token=***"', 7]


def test_a_librarys_log_and_its_traceback_are_covered(caplog):
    redact_logs()
    uri = "http://me:hunter2@host"
    try:
        raise OSError(uri)
    except OSError:
        logging.getLogger("some.library").exception("lost %s", uri)
    assert "lost http://host" in caplog.text
    assert "OSError: http://host" in caplog.text
    assert "hunter2" not in caplog.text
