"""The images that a results file is scored on. A made split is the one that its run held out."""

import logging
from pathlib import Path

from ..checkpoint.run_folder import RunFolder
from ..data.cleaning import clean
from ..data.folders import Folder
from ..data.records import Split, concatenate
from ..data.survey import log_warnings
from ..inference.provenance import Provenance
from ..utils.errors import UserError

logger = logging.getLogger(__name__)


def read_scored_split(
    folder: Folder, name: str | None, results: Path, provenance: Provenance | None, run: Path | None
) -> Split:
    if run is not None and not run.expanduser().exists():
        raise UserError(f"{run}: no such run folder or checkpoint. Correct --run.")
    if folder.path.is_file() and folder.format != "YOLO" and name is None and run is None:
        split = _whole_file(folder, _recorded(results, provenance))
    elif not folder.makes_val or name == "test":
        split = _read(folder, name or "val")
        if run is not None:
            logger.warning(f"--run has no effect, as {folder.path} has this split of its own.")
    elif run is not None:
        split = _split_of_run(folder, name or "val", run)
    else:
        split = _made_split(folder, name or "val", _recorded(results, provenance))
    split.raise_errors()
    if not split.labelled or not len(split):
        raise UserError(f"{folder.path}: has no labels to score against")
    log_warnings([*folder.layout.problems, *split.problems])
    return split


def _recorded(results: Path, provenance: Provenance | None) -> list[str] | None:
    """The held-out images named beside ``results``, or by the run whose folder holds it."""
    if provenance is not None and provenance.held_out is not None:
        return provenance.held_out
    for parent in results.resolve().parents:
        run = RunFolder.around(parent)
        # The analysis tells a finished run from any other folder.
        if run.analysis() and (held_out := run.held_out()) is not None:
            return held_out
    return None


def _whole_file(folder: Folder, held_out: list[str] | None) -> Split:
    parts = [
        clean(reader(), with_images=folder.format != "COCO") for reader in folder.readers.values()
    ]
    split = concatenate(parts)
    if held_out and (kept := len(set(held_out) & set(map(folder.key, split.files)))):
        logger.warning(
            f"Scoring all {len(split):,} images of {folder.path}, of which the run held out only "
            f"{kept:,}. Add --split val to score those."
        )
    return split


def _split_of_run(folder: Folder, name: str, run: Path) -> Split:
    held_out = RunFolder.around(run).held_out()
    if held_out is None:
        raise UserError(
            f"{run}: has no record of held-out images. Give --run the run that was trained on "
            f"{folder.path}, or leave it out."
        )
    if (split := _divided(folder, name, held_out)) is None:
        raise UserError(
            f"{folder.path}: has none of the images that {run} held out, such as {held_out[0]}. "
            "Give the data as it was given to that run."
        )
    return split


def _made_split(folder: Folder, name: str, held_out: list[str] | None) -> Split:
    if held_out and (split := _divided(folder, name, held_out)) is not None:
        return split
    if held_out:
        logger.warning(f"The run held out other images than this data's, such as {held_out[0]}.")
    logger.warning(
        f"{folder.path} has no validation split, so one is made from a fifth of its images. "
        "If images were added or removed since training, the model may have been trained on "
        "these. Give --run RUN to score the images that the run held out."
    )
    return _read(folder, name)


def _divided(folder: Folder, name: str, held_out: list[str]) -> Split | None:
    """The split ``name`` under a run's record; None if the data has none of its images."""
    splits = folder.read(["train", "val"], held_out, with_images=folder.format != "COCO")
    present, held_out = len(splits["val"]), folder.own_keys(held_out)
    if not present:
        return None
    if present < len(held_out):
        logger.warning(
            f"{len(held_out) - present:,} of the {len(held_out):,} images that the run held out "
            f"are no longer in {folder.path}."
        )
    logger.info(f"The validation split is the {present:,} images that the run held out.")
    return splits[name]


def _read(folder: Folder, name: str) -> Split:
    # COCO files record the sizes of their images, which then need not be there.
    splits = folder.read([name], with_images=folder.format != "COCO")
    if name not in splits:
        raise UserError(
            f"{folder.path}: has no {name} split, only {list(folder.readers)}. "
            "Choose one with --split."
        )
    return splits[name]
