"""predictions.json, written as a stream, and valid however the job ends."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec

from ..utils.files import temporary_beside, valid_text
from .output_folder import PREDICTIONS, OutputFolder
from .provenance import SUFFIX, Provenance, read_provenance

# Where a job that stopped early puts its detections, if a complete result is in the way.
_PARTIAL = "predictions-partial.json"
FILE_NAMES = (PREDICTIONS, PREDICTIONS + SUFFIX, _PARTIAL, _PARTIAL + SUFFIX)

logger = logging.getLogger(__name__)


class PredictionsFile:
    """Set :attr:`complete` once every input has been tried."""

    def __init__(
        self, file: IO[bytes], classes: Sequence[str], category_ids: Sequence[int | str]
    ) -> None:
        self._file, self._classes, self._category_ids = file, classes, category_ids
        self.files: list[str] = []
        self.detections = 0
        self.complete = False

    def add(self, path: str, results: list[dict[str, Any]], **fields: Any) -> None:
        """Add the results of an image or a frame, whose "category_id" indexes the classes."""
        name = valid_text(path)
        entries = []
        for result in results:
            label = result["category_id"]
            names = {"category_name": self._classes[label], "file_name": name}
            entry = result | {"category_id": self._category_ids[label]} | names | fields
            entries.append(msgspec.json.encode(entry))
        if entries:
            separator = b",\n" if self._file.tell() > 1 else b"\n"
            try:
                self._file.write(separator + b",\n".join(entries))
            except OSError:
                self.files.clear()  # The file may end in the middle of an entry, so none is kept.
                raise
            self.detections += len(entries)
        if name not in self.files[-1:]:
            self.files.append(name)


@contextmanager
def open_predictions(
    folder: OutputFolder,
    classes: Sequence[str],
    category_ids: Sequence[int | str],
    held_out: list[str] | None,
) -> Iterator[PredictionsFile]:
    """A file that is closed and put in ``folder`` even if the block raises."""
    with temporary_beside(folder.path / PREDICTIONS) as temporary, open(temporary, "wb") as file:
        file.write(b"[")
        predictions = PredictionsFile(file, classes, category_ids)
        try:
            yield predictions
        finally:
            if predictions.files:
                file.write(b"\n]\n")
                file.flush()
                os.fsync(file.fileno())
                _publish(folder, temporary, predictions, held_out)
            else:
                logger.warning(f"No results were written to {folder.path}.")


def _publish(
    folder: OutputFolder, temporary: Path, predictions: PredictionsFile, held_out: list[str] | None
) -> None:
    main = folder.path / PREDICTIONS
    has_earlier = main.exists()
    earlier = read_provenance(main) if has_earlier else None
    earlier_is_complete = has_earlier and (earlier is None or earlier.complete)
    name = _PARTIAL if earlier_is_complete and not predictions.complete else PREDICTIONS
    provenance = Provenance(
        complete=predictions.complete,
        held_out=held_out,
        directory=valid_text(os.getcwd()),
        files=predictions.files,
    )
    folder.write(name + SUFFIX, msgspec.json.encode(provenance))
    folder.move_in(temporary, name)

    summary = f"{predictions.detections:,} detections in {folder.path / name}"
    if predictions.complete:
        logger.info(summary)
    else:
        logger.warning(f"Stopped early, so the result is partial: {summary}")
    if name == _PARTIAL:
        logger.warning(f"{main} still holds the complete result of an earlier job.")
        return
    folder.remove(_PARTIAL)
    folder.remove(_PARTIAL + SUFFIX)
    if has_earlier and earlier is None:
        logger.warning("It replaces the result of an earlier job.")
    elif earlier is not None and (lost := set(earlier.files) - set(predictions.files)):
        logger.warning(
            f"It replaces an earlier result, which had {len(lost):,} files that this one has not, "
            f"such as {min(lost)}."
        )
