"""From paths, folders, globs and URIs to the files they name, in a fixed order."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa
from pyarrow import fs

from tramscan.errors import InputError

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# A secret may hold an unescaped slash, so the credentials end at the last "@".
_CREDENTIALS = re.compile(r"^[^/@:]*(:.*)?@", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[]")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_STORE_TIMEOUT = 10


@dataclass(frozen=True)
class DataFile:
    """A file as it was when the source was opened."""

    label: str  # For messages and records: never holds credentials.
    size: int
    mtime_ns: int | None
    path: str = field(repr=False)
    filesystem: fs.FileSystem = field(repr=False, compare=False)
    partitions: tuple[tuple[str, str | None], ...] = ()

    @property
    def is_local(self) -> bool:
        """Say whether the file is on this machine's own file system."""
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def compression(self) -> str | None:
        """Give the codec that the suffix names, in either case."""
        return _CODECS.get(self.path.lower().rpartition(".")[2])

    @property
    def is_delimited(self) -> bool:
        """Say whether the suffix names a text table. Every other file is taken for Parquet."""
        name = self.path.lower()
        name = name.rpartition(".")[0] if self.compression else name
        return name.endswith((".csv", ".tsv", ".tab", ".txt"))

    def check_unchanged(self) -> None:
        """Stop if the file is no longer the one that was opened."""
        info = self.filesystem.get_file_info(self.path)
        if (info.size, info.mtime_ns) != (self.size, self.mtime_ns):
            raise InputError(
                f"{self.label} changed or vanished while the job was running. "
                "Run it again once nothing writes to the data."
            )

    def describe(self, rows: int) -> dict[str, Any]:
        """Give the record that identifies this input."""
        mtime = None if self.mtime_ns is None else self.mtime_ns / 1e9
        return {"path": self.label, "bytes": self.size, "mtime": mtime, "rows": rows}


@contextmanager
def reading(label: str, remedy: str) -> Iterator[None]:
    """Turn a reader's failure into an error that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split()).rstrip(".")[:400]
        raise InputError(f"Cannot read {label}: {cause}. {remedy}") from None


def is_uri(location: str) -> bool:
    """Say whether a location starts with a scheme such as `s3://`."""
    return _URI.match(location) is not None


def without_credentials(location: str) -> str:
    """Drop a URI's `key:secret@` and its query, either of which may hold a secret."""
    if not is_uri(location):
        return location
    scheme, _, rest = location.partition("://")
    return f"{scheme}://{_CREDENTIALS.sub('', rest).partition('?')[0]}"


def list_files(locations: Sequence[str]) -> list[DataFile]:
    """Expand each location in turn; its files come in natural order (2 before 10)."""
    files: dict[str, DataFile] = {}
    for location in locations:
        label = without_credentials(location)
        with reading(label, "Check the address, the permissions and the credentials."):
            found = _expand(location)
        for file in found:
            if not file.size:
                raise InputError(
                    f"{file.label} has zero bytes, as when a write or a copy fails. "
                    "Write it again, or delete it if it should hold no rows."
                )
            if file.label in files:
                raise InputError(f"`data` names {file.label} twice. List each file once.")
            files[file.label] = file
    if not files:
        raise InputError("`data` is an empty list. Name a file, a folder or a pattern.")
    return list(files.values())


def _expand(location: str) -> list[DataFile]:
    filesystem, path, prefix = _connect(location)
    label = without_credentials(location)
    wildcard = _WILDCARD.search(path)
    info = filesystem.get_file_info(path)
    if info.is_file:
        root, found = path.rpartition("/")[0], [info]
    elif info.type == fs.FileType.Directory:
        root, found = path, _walk(filesystem, path)
    elif wildcard:
        root, matches = _match(filesystem, path)
        found = [file for match in matches for file in _files_of(filesystem, match)]
    else:
        raise InputError(f"{label} does not exist. Check the path under `data`.")
    if not found:
        raise InputError(f"{label} holds or matches no data files. Check the path under `data`.")
    unique = {file.path: file for file in found}
    return [
        DataFile(prefix + name, file.size, file.mtime_ns, name, filesystem, _keys(root, name))
        for name, file in sorted(unique.items(), key=lambda item: _natural(item[0]))
    ]


def _connect(location: str) -> tuple[fs.FileSystem, str, str]:
    """Give the file system, the path in it, and what goes before a path to label it."""
    if not is_uri(location):
        path = os.path.abspath(os.path.expanduser(location))
        return fs.LocalFileSystem(), path.replace(os.sep, "/"), ""
    scheme = location.partition("://")[0]
    try:
        filesystem, path = fs.FileSystem.from_uri(_for_arrow(location))
    except (pa.ArrowException, ValueError, ImportError):  # Its message would repeat the URI.
        raise InputError(
            f"Cannot open {without_credentials(location)}: Arrow knows no such kind of address or "
            "one of its options. Use s3://, gs://, abfs://, hdfs:// or a local path."
        ) from None
    if isinstance(filesystem, fs.S3FileSystem):
        filesystem = _impatient(filesystem)
    local = isinstance(filesystem, fs.LocalFileSystem)
    return filesystem, path.rstrip("/"), "" if local else f"{scheme}://"


def _for_arrow(uri: str) -> str:
    """Escape a URI as users type it, and add the options whose defaults would stall a job."""
    scheme, _, rest = uri.partition("://")
    credentials = match[0] if (match := _CREDENTIALS.match(rest)) else ""
    path, _, query = rest.removeprefix(credentials).partition("?")
    options = dict(parse_qsl(query))
    if scheme in ("gs", "gcs"):
        options.setdefault("retry_limit_seconds", str(_STORE_TIMEOUT))  # Otherwise 15 minutes.
    elif scheme == "s3" and {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"} & os.environ.keys():
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        options.setdefault("region", region or "us-east-1")  # Amazon cannot know this bucket's.
    else:
        options = {}
    query = urlencode(options) if options else query
    address = quote(credentials, safe=":@%") + quote(path, safe="/:%")
    return f"{scheme}://{address}{'?' if query else ''}{query}"


def _impatient(filesystem: fs.S3FileSystem) -> fs.S3FileSystem:
    """Give the same store with few retries: `from_uri` takes no such setting."""
    rebuild, (options,) = filesystem.__reduce__()
    patience = {
        "connect_timeout": _STORE_TIMEOUT / 2,
        "request_timeout": _STORE_TIMEOUT,
        "retry_strategy": fs.AwsStandardS3RetryStrategy(max_attempts=3),
    }
    return rebuild(options | patience)


def _is_marker(name: str) -> bool:
    """Spot `_SUCCESS`, `_metadata`, `.crc` files and the like, but not a key such as `_site=1`."""
    return name.startswith(".") or (name[:1] == "_" and "=" not in name) or name.endswith("$")


def _walk(filesystem: fs.FileSystem, folder: str) -> list[fs.FileInfo]:
    found = []
    for info in filesystem.get_file_info(fs.FileSelector(folder, recursive=True)):
        parts = info.path[len(folder) :].strip("/").split("/")
        if parts[0] == "_delta_log" or parts[-1].endswith(".metadata.json"):
            raise InputError(
                f"{folder} is a Delta or Iceberg table, whose files may hold deleted rows. "
                "Export it to plain Parquet first."
            )
        if info.type != fs.FileType.Directory and not any(map(_is_marker, parts)):
            found.append(info)
    return found


def _files_of(filesystem: fs.FileSystem, info: fs.FileInfo) -> list[fs.FileInfo]:
    return _walk(filesystem, info.path) if info.type == fs.FileType.Directory else [info]


def _match(filesystem: fs.FileSystem, pattern: str) -> tuple[str, list[fs.FileInfo]]:
    """Give the folder above a pattern's first wildcard, and the entries that match."""
    parts = pattern.split("/")
    fixed = 1
    while fixed < len(parts) - 1 and (
        not _WILDCARD.search(parts[fixed])
        or filesystem.get_file_info("/".join(parts[: fixed + 1])).type == fs.FileType.Directory
    ):
        fixed += 1
    root = "/".join(parts[:fixed])
    return root, _descend(filesystem, root or "/", parts[fixed:])


def _descend(filesystem: fs.FileSystem, folder: str, parts: list[str]) -> list[fs.FileInfo]:
    first, rest = parts[0], parts[1:]
    found = _descend(filesystem, folder, rest or ["*"]) if first == "**" else []
    for info in filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True)):
        name = info.base_name
        if (_is_marker(name) and first[0] != name[0]) or not fnmatchcase(name, first):
            continue
        if info.type == fs.FileType.Directory and (rest or first == "**"):
            found += _descend(filesystem, info.path, parts if first == "**" else rest)
        elif not rest:
            found.append(info)
    return found


def _natural(path: str) -> tuple[list[Any], str]:
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path


def _keys(root: str, path: str) -> tuple[tuple[str, str | None], ...]:
    """Read the `key=value` folders below `root`, and those that `root` itself ends in."""
    folders = path.split("/")[:-1]
    first = len(root.split("/"))
    while first > 0 and "=" in folders[first - 1]:
        first -= 1
    pairs = (folder.partition("=") for folder in folders[first:])
    return tuple(
        (unquote(key), None if value in ("", _NULL_PARTITION, "NULL") else unquote(value))
        for key, equals, value in pairs
        if key and equals
    )
