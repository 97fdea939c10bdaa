"""Keeping the passwords and tokens of URIs out of whatever is shown or passed on."""

import csv
import io
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

# A password may hold "@" and "/", so a login reaches to the last "@" before the next URI.
LOGIN = re.compile(r'(?<=://)(?:[^\s/:"]*:(?:(?!://)[^\s"])*|[^\s/"]*)@')
SECRET_PARAMETER = re.compile(
    r"([?&;](?:[\w.-]*(?:token|passw(?:or)?d|secret|signature|credential|key)[\w.-]*"
    r"|sig|pwd|pass|jwt|auth|authorization|x-amz-[\w-]+|x-goog-[\w-]+)=)"
    r"""([^&\s"'<>]+)(?<![\\.,;:)\]}])""",
    re.IGNORECASE,
)
TEXT_SUFFIXES = (".yaml", ".json", ".jsonl", ".csv", ".txt", ".html")


def redacted(message: object) -> str:
    """The text without the logins of its URIs, and with *** for the secrets in their queries."""
    return SECRET_PARAMETER.sub(r"\1***", LOGIN.sub("", str(message)))


def redacted_uri(uri: str) -> str:
    """Of one URI, however malformed: it may lack its scheme, or have spaces in its password."""
    return redacted(re.sub(r"^([\w+.-]+://)?[^/:]*:(?!//).*@", r"\1", uri, flags=re.DOTALL))


def reason(error: BaseException, uri: str) -> str:
    """One line of a library's error about `uri`, which may quote a password on its own."""
    text = str(error).replace(uri, redacted_uri(uri))
    if login := re.match(r"(?:[\w+.-]+://)?[^/:]*:(?!//)(.+)@", uri, re.DOTALL):
        text = text.replace(login[1], "***").replace(unquote(login[1]), "***")
    return next(iter(redacted(text).strip().splitlines()), type(error).__name__).rstrip(".")


def redacted_file(path: Path) -> bytes | None:
    """None if the file has nothing to hide."""
    if path.suffix not in TEXT_SUFFIXES:
        return None
    text = path.read_bytes().decode(errors="surrogateescape")
    if (clean := redacted(text)) == text:
        return None
    if path.suffix == ".csv":  # only the format knows where a cell ends
        rows, table = csv.reader(io.StringIO(text, newline="")), io.StringIO()
        csv.writer(table, lineterminator="\n").writerows(map(redacted, row) for row in rows)
        clean = table.getvalue()
    return clean.encode(errors="surrogateescape")


@cache
def redact_logs() -> None:
    """From now on, and of every library: a filter would only see one logger or handler."""
    make = logging.getLogRecordFactory()

    def record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        made = make(*arguments, **keywords)
        try:
            message = made.getMessage()
        except Exception:  # logging reports a wrong format itself, without raising
            return made
        if (clean := redacted(message)) != message:
            made.msg, made.args = clean, ()
        if made.exc_info:
            trace = logging.Formatter().formatException(made.exc_info)
            if (clean := redacted(trace)) != trace:
                made.exc_info, made.exc_text = None, clean
        return made

    logging.setLogRecordFactory(record)
