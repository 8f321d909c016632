"""Reading files within a size limit, and writing them whole or not at all."""

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import filelock
import msgspec
import yaml

from .errors import UserError

MAX_JSON_BYTES = 4 * 2**30
MAX_TEXT_BYTES = 64 * 2**20
PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".d2kit-lock"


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
    try:
        return read_bytes(path).decode("utf-8-sig")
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
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of ``path`` only once all of it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
        file.write(text.encode())


def to_json(value: Any) -> str:
    """Indented JSON in ASCII, which any locale can print, and in which NaN is null."""
    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2)


def csv_text(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text, and never runs as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def datasets_root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser().absolute()


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "d2kit"
