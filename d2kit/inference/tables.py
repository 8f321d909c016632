"""detections.csv and counts.csv, written as streams."""

import csv
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as mask_util

from ..utils.files import csv_text, temporary_beside, valid_text
from .output_folder import OutputFolder
from .streaming import Frame

_COLUMNS = {
    "detections": ["file", "frame", "class", "score", "x", "y", "width", "height", "area", "id"],
    "counts": ["file", "class", "count"],
}
FILE_NAMES = [f"{stem}{end}.csv" for stem in _COLUMNS for end in ("", "-partial")]


class Tables(ExitStack):
    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__()
        self._folder, self._classes = folder, [csv_text(name) for name in classes]
        self._files, self._writers = {}, {}
        for stem, columns in _COLUMNS.items():
            temporary = self.enter_context(temporary_beside(folder.path / f"{stem}.csv"))
            # Without the byte-order mark, Excel does not read UTF-8.
            file = self.enter_context(open(temporary, "w", encoding="utf-8-sig", newline=""))  # noqa: SIM115
            self._files[stem], self._writers[stem] = file, csv.writer(file)
            self._writers[stem].writerow(columns)
        self._name: str | None = None
        self._most: Counter[int] = Counter()  # of each class, in one frame of the current file
        self._votes: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(classes)))

    def add(self, frame: Frame, results: list[dict[str, Any]]) -> None:
        if (name := csv_text(valid_text(frame.source.path))) != self._name:
            self._write_counts()
            self._name = name
        for number, result in enumerate(results, 1):
            label, box = result["category_id"], result["bbox"]
            mask = result.get("segmentation")
            area = int(mask_util.area(mask)) if mask else round(box[2] * box[3], 1)
            self._writers["detections"].writerow(
                [name, frame.number, self._classes[label], f"{result['score']:.4f}"]
                + [f"{value:.2f}" for value in box]
                + [area, result.get("track_id", number)]
            )
            if "track_id" in result:
                self._votes[result["track_id"]][label] += result["score"]
        self._most |= Counter(result["category_id"] for result in results)

    def _write_counts(self) -> None:
        """A track counts once, for the class that it has most."""
        if self._name is not None:
            counts = Counter(int(votes.argmax()) for votes in self._votes.values()) or self._most
            rows = ([self._name, name, counts[i]] for i, name in enumerate(self._classes))
            self._writers["counts"].writerows(rows)
        self._most.clear()
        self._votes.clear()

    def publish(self, complete: bool) -> None:
        if self._name is None:
            return
        self._write_counts()
        for stem, file in self._files.items():
            file.close()
            self._folder.move_in(Path(file.name), f"{stem}{'' if complete else '-partial'}.csv")
            if complete:
                self._folder.remove(f"{stem}-partial.csv")
