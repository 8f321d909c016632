"""`d2kit convert`."""

import argparse
import logging

from ..data.survey import survey
from ..data.writers import write_dataset
from ..utils.errors import UserError

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    output = args.output.expanduser()
    if args.polygons and args.format != "coco":
        raise UserError("--polygons is for --as coco: YOLO always has polygons, and VOC no masks.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output}: is in use. Give --output a new or empty folder.")
    found = survey(args.data, needed=None)
    found.announce()
    if found.held_out:
        logger.info(f"The data has no validation split: {len(found.held_out)} images make one.")
    write_dataset(found.splits, output, args.format, polygons=args.polygons)
    for name, split in found.splits.items():
        logger.info(f"{name}: {len(split):,} images, {split.counts.sum():,} objects")
    logger.info(f"Wrote {output}")
