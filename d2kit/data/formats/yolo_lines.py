"""The lines of YOLO's label files."""

import re
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ...utils.errors import UserError
from ...utils.files import read_text
from ..keypoints import Skeleton
from ..raw import RawSplit
from ..records import Problem
from .listing import head

_LINE = re.compile(rb"\s*(#[^\n]*+\s*+)*+\S++([ \t,;]+[-+.\deE,]+){4}")


def is_label_file(file: str) -> bool:
    return bool(_LINE.match(head(file)[:2048]))


class Pose(NamedTuple):
    skeleton: Skeleton
    numbers: int  # of each keypoint: x, y and, if there are three, its visibility


class LineReader:
    """Reads label files into ``raw``.

    Args:
        pose: if the numbers after a line's box are keypoints.
    """

    def __init__(self, raw: RawSplit, pose: Pose | None) -> None:
        self._raw, self._pose = raw, pose
        if pose:
            raw.skeleton = pose.skeleton
        self._first_polygon: tuple[str, str] | None = None
        # Whether every line so far that is read as a polygon may be something else.
        self._may_be_tracks = self._may_be_keypoints = True
        self._has_visible = False  # 2 marks a visible keypoint, and is no coordinate

    def read(self, file: str, labels: dict[int, int], size: tuple[int, int]) -> None:
        """Add the objects of the last image. ``labels`` has the label of each class number."""
        record = ""
        try:
            for position, line in enumerate(read_text(Path(file)).splitlines(), 1):
                record = f"line {position}"
                if fields := line.partition("#")[0].split():
                    self._add(file, record, fields, labels, size)
        except UserError as error:
            self._raw.problems.append(Problem.of(file, error, record))

    def _add(
        self,
        file: str,
        record: str,
        fields: list[str],
        labels: dict[int, int],
        size: tuple[int, int],
    ) -> None:
        has_track = len(fields) == 6 and fields[5].isdecimal()  # as CVAT writes a track's id
        try:
            number, *values = map(float, fields[:5] if has_track else fields)
        except ValueError:
            line = " ".join(fields)[:60]
            raise UserError(
                f"expected numbers such as 0.5, separated by spaces: {line!r}"
            ) from None
        if number not in labels:
            raise UserError(f"class {fields[0]} is not among the {len(labels)} that are listed")
        points = values[4:] if self._pose else []
        values = values[:4] if self._pose else values
        if len(values) < 4 or len(values) % 2:
            raise UserError(f"{len(fields)} numbers are neither 'class cx cy w h' nor a polygon")
        if len(values) > 4:
            self._note_polygon(file, record, fields, values)
        if max(values[:4] if self._may_be_tracks else values) > 2:
            raise UserError("coordinates must be fractions of the image's size, not pixels")
        height, width = size
        if len(values) == 4:
            x, y, w, h = values
            box = (
                (x - w / 2) * width,
                (y - h / 2) * height,
                (x + w / 2) * width,
                (y + h / 2) * height,
            )
            self._raw.add_object(record, labels[int(number)], box)
            if points:
                self._add_keypoints(points, size)
            return
        corners = (np.reshape(values, (-1, 2)) * (width, height)).round(2)
        mask = msgspec.json.encode([corners.ravel().tolist()])
        self._raw.add_object(
            record, labels[int(number)], (*corners.min(0), *corners.max(0)), mask=mask
        )

    def _add_keypoints(self, values: list[float], size: tuple[int, int]) -> None:
        """To the last object. A point at 0, 0 or below is how writers leave one out."""
        assert self._pose is not None
        index, shape = len(self._raw.owners) - 1, (len(self._pose.skeleton), self._pose.numbers)
        if len(values) != shape[0] * shape[1]:
            count = f"{len(values)} numbers follow the box, but kpt_shape is {list(shape)}"
            self._raw.report(index, f"{count}; keypoints skipped, box kept")
            return
        points = np.reshape(values, shape)
        places, marks = points[:, :2], points[:, 2] if shape[1] == 3 else 2
        if places.max() > 2:
            self._raw.report(index, "the keypoints are pixels, not fractions; skipped, box kept")
            return
        marks = np.where((places > 0).any(1), marks, 0)
        self._raw.keypoints[index] = np.column_stack([(places * size[::-1]).round(2), marks])

    def _note_polygon(self, file: str, record: str, fields: list[str], values: list[float]) -> None:
        self._first_polygon = self._first_polygon or (file, record)
        ends_in_id = len(values) == 6 and any(map(str.isdecimal, fields[5:]))
        self._may_be_tracks &= ends_in_id
        self._may_be_keypoints &= len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}
        self._has_visible |= 2 in values[6::3]

    def finish(self) -> None:
        self._raw.boxes = np.array(self._raw.boxes, np.float64).reshape(-1, 4).round(2)
        are_keypoints = self._may_be_keypoints and self._has_visible
        if self._first_polygon and (self._may_be_tracks or are_keypoints):
            message = (
                "the lines look like boxes with a confidence and a track id, not like triangles; "
                "remove those two columns"
                if self._may_be_tracks
                else "the lines look like boxes with keypoints; add kpt_shape to data.yaml"
            )
            self._raw.problems.append(Problem(*self._first_polygon, message, "error"))
