"""data.yaml, images/SPLIT/ and labels/SPLIT/, as CVAT lays YOLO out, and a classes.txt."""

from typing import Any

import numpy as np
import yaml

from ..formats.listing import stem_of
from ..keypoints import Skeleton, shared_skeleton, widened
from ..records import Kind, Split
from .files import Files
from .outlines import joined, outlines


def write(files: Files, splits: dict[str, Split]) -> None:
    skeleton = shared_skeleton(s.skeleton for s in splits.values() if s.keypoint_counts.any())
    for name, split in splits.items():
        for i, image in enumerate(files.add_images(f"images/{name}", split.files)):
            if split.labelled:
                lines = (
                    _line(files, split, j, split.sizes[i, ::-1], len(skeleton))
                    for j in split.objects(i)
                )
                files.add_lines(f"labels/{name}/{stem_of(image)}.txt", list(filter(None, lines)))
    classes = next(iter(splits.values())).classes
    spec = {name: f"images/{name}" for name, split in splits.items() if len(split)}
    description = {**spec, "names": dict(enumerate(classes)), **_pose(skeleton, len(classes))}
    files.contents["data.yaml"] = yaml.safe_dump(
        description, allow_unicode=True, sort_keys=False
    ).encode()
    if all(classes):  # A blank line is read in several ways.
        files.add_lines("classes.txt", classes)


def _pose(skeleton: Skeleton, classes: int) -> dict[str, Any]:
    keys: dict[str, Any] = {"kpt_shape": [len(skeleton), 3]} if skeleton else {}
    if skeleton.mirrored:
        keys["flip_idx"] = list(skeleton.mirrored)
    if skeleton.has_names:
        keys["kpt_names"] = {label: list(skeleton.names) for label in range(classes)}
    return keys


def _keypoint_fields(split: Split, index: int, sides: np.ndarray, count: int) -> list[str]:
    (points,) = widened(split.keypoints[index : index + 1, :count], count)
    places = (points[:, :2] / sides).tolist()
    return [
        f"{x:.8f} {y:.8f} {mark:.0f}" for (x, y), mark in zip(places, points[:, 2], strict=True)
    ]


def _line(files: Files, split: Split, index: int, sides: np.ndarray, keypoints: int) -> str:
    if split.kinds[index] >= Kind.CROWD:
        files.losses["crowds and ignore regions are left out, as YOLO has none"] += 1
        return ""
    if split.kinds[index] == Kind.DIFFICULT:
        files.losses["difficult objects become ordinary ones"] += 1
    corners = split.boxes[index].reshape(2, 2)
    points = np.stack([corners.mean(0), corners[1] - corners[0]])
    if split.masks[index] and keypoints:
        files.losses["masks are left out, as YOLO's lines hold keypoints or a mask"] += 1
    elif split.masks[index] and (pieces := outlines(split.masks[index])):
        points = joined(pieces).clip(0, sides)
        if np.abs([points.min(0), points.max(0)] - corners).max() > 1.01:
            files.losses[
                "boxes become the bounds of their masks, which differ by over a pixel"
            ] += 1
    fields = [str(split.labels[index]), *(f"{v:.8f}" for v in (points / sides).ravel())]
    return " ".join([*fields, *_keypoint_fields(split, index, sides, keypoints)])
