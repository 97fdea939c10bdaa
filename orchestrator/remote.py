"""The place that --mirror names: a prefix in object storage, or a folder."""

import io
import os
import re
import time
import uuid
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qsl, unquote

from dsgd import InputError, lookup
from orchestrator.redaction import reason, redacted_uri

CHUNK_BYTES = 4 * 2**20
S3_OPTIONS = ("region", "endpoint_override", "scheme")
HINT = "Name a bucket that exists and that you may write to, as s3://bucket/prefix, or a folder."


class Remote:
    """Names are relative to the URI. Every call may hang, so it belongs in a thread."""

    def __init__(self, uri: str) -> None:
        from pyarrow import fs

        self.uri, self.active_at = uri, time.monotonic()
        """The latter is when the store last took or gave anything."""
        self.folder: Path | None = None
        """If it is one."""
        scheme = uri.partition("://")[0].lower() if "://" in uri else None
        if scheme == "s3":
            self._files, root = _s3(uri)
        elif scheme in ("gs", "gcs", "file"):
            self._files, root = fs.FileSystem.from_uri(uri)
        elif scheme is None and uri and not re.match(r"(s3|gs|gcs|file):", uri):
            self._files, root = fs.LocalFileSystem(), str(lookup.absolute(uri))
        else:
            raise ValueError("it does not start with s3://, gs:// or file://")
        if self._files.type_name == "local":
            self.folder = Path(root).resolve()
        self._root = root.rstrip("/")

    def listing(self, prefix: str) -> dict[str, Any]:
        """Each file under `prefix`, with its `size` and `mtime_ns`."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._path(prefix), allow_not_found=True, recursive=True)
        found = self._files.get_file_info(selector)
        self.active_at = time.monotonic()
        return {info.path.removeprefix(f"{self._root}/"): info for info in found if info.is_file}

    def read(self, name: str) -> bytes | None:
        content = io.BytesIO()
        try:
            self.download(name, content)
        except FileNotFoundError:
            return None
        return content.getvalue()

    def download(self, name: str, target: IO[bytes]) -> None:
        with self._files.open_input_stream(self._path(name), compression=None) as source:
            self._pour(source, target)

    def upload(self, name: str, source: IO[bytes]) -> None:
        """A reader sees the old file or the new one, as it does in object storage anyway."""
        path = draft = self._path(name)
        if self.folder:
            parent, _, last = path.rpartition("/")
            self._files.create_dir(parent)
            draft = f"{parent}/.{last}.partial"
        with self._files.open_output_stream(draft, compression=None) as target:
            self._pour(source, target)
        if self.folder:
            self._files.move(draft, path)

    def delete(self, name: str) -> None:
        self._files.delete_file(self._path(name))
        self.active_at = time.monotonic()

    def delete_folder(self, name: str) -> None:
        self._files.delete_dir(self._path(name))

    def prove_writable(self) -> None:
        name = f".dsgd-{uuid.uuid4().hex}"
        self.upload(name, io.BytesIO())
        self.delete(name)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _pour(self, source: IO[bytes], target: IO[bytes]) -> None:
        while chunk := source.read(CHUNK_BYTES):
            target.write(chunk)
            self.active_at = time.monotonic()


def unusable(uri: str, error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    cause = reason(error, uri) if str(error) else "it does not answer"
    return InputError(f"--mirror: cannot use {redacted_uri(uri)!r}: {cause}. {HINT}")


def _s3(uri: str) -> tuple[Any, str]:
    """`from_uri` has no time limits, buffers whole files, and fails on the "/" in many secrets."""
    from pyarrow import fs

    parts = re.fullmatch(r"(?:([^/:]+):(.+)@)?([^?]+)(?:\?(.*))?", uri.partition("://")[2])
    if not parts:
        raise ValueError("it names no bucket")
    key, secret, root, query = parts.groups()
    options: dict[str, Any] = dict(parse_qsl(query or ""))
    if options.keys() - set(S3_OPTIONS):
        raise ValueError(f"its query may only have {', '.join(S3_OPTIONS)}")
    for option, variables in {
        "endpoint_override": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
        "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    }.items():
        options.setdefault(option, next(filter(None, map(os.environ.get, variables)), None))
    if not (options["region"] or options["endpoint_override"]):
        options["region"] = fs.resolve_s3_region(root.partition("/")[0])
    if key:
        options |= {"access_key": unquote(key), "secret_key": unquote(secret)}
    files = fs.S3FileSystem(
        background_writes=False,
        connect_timeout=3,
        request_timeout=10,  # of silence, not of a whole upload
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
        **options,
    )
    return files, unquote(root)
