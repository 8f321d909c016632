"""Writing a dataset's files into a folder, all or none, and over nothing that is there."""

import logging
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ...utils.errors import UserError
from ..formats.listing import DATASET_MARK
from ..records import Split, unify
from . import coco, voc, yolo
from .files import Files

FORMATS = ("coco", "yolo", "voc")

logger = logging.getLogger(__name__)


def write_dataset(
    splits: Mapping[str, Split], folder: Path, format: str, polygons: bool = False
) -> None:
    """Write the labels, and a copy of each image. What the format cannot hold is logged.

    Args:
        splits: by name: "train", "val" or "test".
        folder: may hold other files, but none of the names that are written at its top.
        format: one of ``FORMATS``.
        polygons: for COCO, write RLE masks as polygons, which more tools import.
    """
    splits, files = unify(dict(splits)), Files()
    if format == "coco":
        coco.write(files, splits, polygons)
    else:
        {"yolo": yolo, "voc": voc}[format].write(files, splits)
    tops = dict.fromkeys(name.partition("/")[0] for name in files.contents)
    for top in tops:
        if os.path.lexists(folder / top):
            raise UserError(
                f"{folder / top}: would be overwritten. Choose another --output folder."
            )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as stage:
        for name, content in files.contents.items():
            (target := Path(stage, name)).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, target)
            else:
                target.write_bytes(content)
        (folder / DATASET_MARK).touch()
        for top in tops:
            Path(stage, top).rename(folder / top)
    for loss, count in files.losses.items():
        logger.warning(f"{count:,} {loss}.")
