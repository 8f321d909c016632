"""Reading files within a size limit, and writing them whole or not at all."""

import codecs
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import filelock
import msgspec
import webencodings
import yaml

from .errors import UserError

MAX_JSON_BYTES = 4 * 2**30
MAX_TEXT_BYTES = 64 * 2**20
PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".d2kit-lock"
_MARK_REACH = 2**16


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if (size := path.stat().st_size) > limit:
            raise UserError(
                f"{path}: {size / 2**20:,.0f} MiB is over the limit of {limit // 2**20:,} MiB"
            )
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from None


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte-order mark."""
    try:
        return webencodings.decode(read_bytes(path), "utf-8", "strict")[0]
    except UnicodeDecodeError:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path, schema: Any = Any) -> Any:
    """Decode a JSON file into ``schema``. Numbers may be written as strings."""
    data = read_bytes(path, MAX_JSON_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(data, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path}: is not complete, valid JSON in UTF-8 ({error})") from None


def parse_yaml(text: str, source: object, loader: type[yaml.BaseLoader | yaml.SafeLoader]) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise UserError(f"{source}: is not valid YAML ({' '.join(str(error).split())})") from None


@contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """A new, empty file to be moved to ``path``. It is deleted if it is still there at the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The stem is cut so that the name stays within the file system's limit.
    name = f"{path.stem[:40]}.{secrets.token_hex(4)}{path.suffix[:10]}{PARTIAL_SUFFIX}"
    temporary = path.with_name(name)
    try:
        temporary.touch(exist_ok=False)
        try:
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of ``path`` only once all of it is on disk."""
    with temporary_beside(path) as temporary:
        with open(temporary, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)


def has_mark(path: Path, *marks: bytes) -> bool:
    """Whether ``path`` is a file with one of ``marks`` in its first or last 64 KiB."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        start = file.read(_MARK_REACH)
        file.seek(max(path.stat().st_size - _MARK_REACH, 0))
        end = file.read()
    return any(mark in start or mark in end for mark in marks)


def check_replaceable(path: Path, *marks: bytes, command: str, option: str = "--output") -> None:
    """Refuse a ``path`` that exists, unless one of ``marks`` shows that ``command`` wrote it."""
    if path.is_dir():
        raise UserError(f"{path}: is a folder. Give {option} the name of a file.")
    if os.path.lexists(path) and not has_mark(path, *marks):
        raise UserError(
            f"{path}: would be overwritten, and is not marked as written by `d2kit {command}`. "
            f"Move it away, or choose another {option}."
        )


@contextmanager
def locked(folder: Path, message: str) -> Iterator[None]:
    """Make ``folder``, and hold it against other processes. Raise ``message`` if one has it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{folder}: {message}") from None
    with held:
        yield


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(valid_text(text).encode())


def valid_text(text: str) -> str:
    r"""``text`` with each byte of a file name that is not UTF-8 spelt out, as in ``caf\xe9``."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def to_json(value: Any) -> str:
    """Indented JSON in ASCII, which any locale can print, and in which NaN is null."""
    encoded = msgspec.json.encode(_with_valid_text(value))
    return json.dumps(msgspec.json.decode(encoded), indent=2)


def _with_valid_text(value: Any) -> Any:
    if isinstance(value, str):
        return valid_text(value)
    if isinstance(value, dict):
        return {_with_valid_text(key): _with_valid_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_valid_text(item) for item in value]
    return value


def csv_text(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text, and never runs as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def datasets_root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser().absolute()


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "d2kit"
