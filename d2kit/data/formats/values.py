"""Numbers, flags, JSON and XML, as labelling tools write them."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from ...utils.errors import UserError
from ...utils.files import MAX_JSON_BYTES, MAX_TEXT_BYTES, read_bytes, read_json


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def number(text: object, what: str) -> float:
    try:
        return float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise UserError(f"{what} must be a number such as 45.7, not {text!r}") from None


def pixel_size(height: float | None, width: float | None) -> tuple[int, int]:
    """A recorded size, with 0 for what is missing or not a number."""
    height, width = (n if n and 0 < n < 2**31 else 0 for n in (height, width))
    return round(height), round(width)


def read_labels_json(path: Path, schema: Any) -> Any:
    """As ``read_json``, but the NaN and Infinity that Python writes are null."""
    try:
        return read_json(path, schema)
    except UserError as error:
        text = read_bytes(path, MAX_JSON_BYTES)
        if b"NaN" not in text and b"Infinity" not in text:
            raise
        try:
            valid = msgspec.json.encode(json.loads(text))
            return msgspec.json.decode(valid, type=schema, strict=False)
        except msgspec.ValidationError as fault:
            raise UserError(f"{path}: {fault}") from None
        except (ValueError, RecursionError):
            raise error from None


def read_xml(path: Path, limit: int = MAX_TEXT_BYTES) -> ElementTree.Element:
    """The root element. Tags lose their namespaces."""
    text = read_bytes(path, limit)
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path}: is not valid XML in its stated encoding ({error})") from None
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root
