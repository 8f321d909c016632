"""What a COCO results list cannot say of itself, in a file beside it."""

from pathlib import Path

import msgspec

from ..utils.errors import UserError
from ..utils.files import read_json

SUFFIX = ".info"
_VERSION = 1


class Provenance(msgspec.Struct, kw_only=True):
    format_version: int = _VERSION
    complete: bool  # false if the job stopped before its last input
    held_out: list[str] | None  # the run's validation images, if it had to make that split
    directory: str  # where relative file names start
    files: list[str]  # all that were predicted, with or without detections


def read_provenance(results: Path) -> Provenance | None:
    """None for a results file that has none beside it."""
    file = results.parent / (results.name + SUFFIX)
    if not file.is_file():
        return None
    provenance: Provenance = read_json(file, Provenance)
    if provenance.format_version > _VERSION:
        raise UserError(f"{file}: was written by a newer d2kit. Upgrade d2kit.")
    return provenance
