"""One picture of a dataset's images with their labels."""

import itertools
import logging
import os
from pathlib import Path

import numpy as np

from ..data.levels import Levels
from ..data.records import Split
from ..utils.errors import UserError
from ..utils.files import atomic_write, check_replaceable, has_mark
from . import drawing

_SAMPLES, _SAMPLE_SIDE, _COLUMNS = 12, 400, 4
_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_MARK = "Samples drawn by d2kit check"

logger = logging.getLogger(__name__)


def choose_sheet(given: Path | None, data: Path) -> Path:
    """Where the sheet of ``data`` goes: never over a file that is not a sheet."""
    if given is not None:
        if given.suffix.lower() not in _FORMATS:
            raise UserError(f"{given}: the name given to --sheet must end in .jpg or .png")
        check_replaceable(given, _MARK.encode(), command="check", option="--sheet")
        return given
    stem = f"check-{data.resolve().stem}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    paths = (Path("output", f"{name}.jpg") for name in names)
    return next(p for p in paths if not os.path.lexists(p) or has_mark(p, _MARK.encode()))


def draw_sheet(splits: dict[str, Split], path: Path, levels: Levels) -> bool:
    """Return whether there was anything to draw."""
    rng, pictures, titles = np.random.default_rng(0), [], []
    labelled = {name: split for name, split in splits.items() if split.labelled}
    for name, split in labelled.items():
        for index in sorted(rng.permutation(len(split))[: _SAMPLES // len(labelled)].tolist()):
            try:
                pictures.append(drawing.draw_truth(split, index, _SAMPLE_SIDE, levels))
            except UserError:
                continue  # The check lists it among the problems.
            titles.append(f"{name}: {Path(split.files[index]).name}")
    if not pictures:
        logger.warning(f"{path} was not drawn, as no labelled sample could be read.")
        return False
    sheet = drawing.sheet(pictures, titles, _COLUMNS)
    with atomic_write(path) as file:
        file.write(drawing.encode(sheet, _FORMATS[path.suffix.lower()], _MARK))
    return True
