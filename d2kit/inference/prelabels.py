"""Detections as a dataset, for a person to correct."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import contourpy
import cv2
import msgspec
import numpy as np
from detectron2.config import CfgNode
from PIL import Image
from torchvision.ops import nms

from ..data.cleaning import clean
from ..data.keypoints import LIKELY_POINT, Skeleton
from ..data.raw import RawSplit
from ..data.writers import write_dataset
from ..data.writers.outlines import joined
from ..utils.errors import UserError
from .streaming import Frame

# A polygon strays from its mask by at most this many of the mask's cells.
_TOLERANCE = 0.15
# Of two classes on boxes that overlap this much, one would lie hidden under the other.
_SAME_OBJECT = 0.9


def check_empty(folder: Path) -> None:
    """Corrected labels must never be replaced, nor mixed with another job's."""
    if found := next(folder.glob("[!.]*"), None):
        raise UserError(
            f"{found}: is in the way of the dataset. Give --as an empty --output folder."
        )


class Prelabels(ExitStack):
    def __init__(self, folder: Path, cfg: CfgNode) -> None:
        super().__init__()
        ids = dict(zip(cfg.DATASETS.CLASSES, cfg.DATASETS.CATEGORY_IDS, strict=True))
        skeleton = Skeleton.named(cfg.DATASETS.KEYPOINT_NAMES)
        self._folder, self._raw = folder, RawSplit(ids, skeleton=skeleton)
        self._frames = Path(self.enter_context(TemporaryDirectory(".partial", ".", folder)))

    def add(self, frame: Frame) -> None:
        found, raw = frame.found.to("cpu"), self._raw
        found = found[nms(found.pred_boxes.tensor, found.scores, _SAME_OBJECT).sort().values]
        file = frame.source.path if frame.number is None else self._saved(frame)
        raw.add_image(Path(file).absolute(), len(raw.files) + 1, file, found.image_size)
        boxes = found.pred_boxes.tensor.double().numpy().round(2)
        for i, (box, label) in enumerate(zip(boxes, found.pred_classes.tolist(), strict=True)):
            mask = _polygons(found.mask_probs[i].numpy(), box) if found.has("mask_probs") else b""
            if found.has("pred_keypoints"):
                points = found.pred_keypoints[i].double().numpy().round(2)
                points[:, 2] = np.where(found.pred_keypoints[i, :, 2] > LIKELY_POINT, 2, 0)
                raw.keypoints[len(raw.owners)] = points
            raw.add_object("", label, box, mask=mask)

    def _saved(self, frame: Frame) -> Path:
        """A frame of a video, or a page, as an image of its own."""
        suffix = "jpg" if frame.source.is_video else "png"
        name = f"{Path(frame.source.path).stem}_{frame.number:06d}.{suffix}"
        (file := self._frames / frame.source.name / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame.image[:, :]).save(file, quality=95, compress_level=1)
        return file

    def publish(self, format: str) -> tuple[int, int]:
        """Return the numbers of images and of objects."""
        split = clean(self._raw, with_images=False)
        if len(split):
            write_dataset({"train": split}, self._folder, format)
        return len(split), len(split.boxes)


def _polygons(probs: np.ndarray, box: np.ndarray) -> bytes:
    """A mask's outlines, with few enough corners to edit. An empty mask becomes its box."""
    side, polygons = len(probs), []
    for points, starts in zip(
        *contourpy.contour_generator(z=np.pad(probs, 1)).filled(0.5, 2), strict=True
    ):
        rings = [
            cv2.approxPolyDP(ring[:-1].astype(np.float32), _TOLERANCE, True)[:, 0]
            for ring in np.split(points, starts[1:-1])
        ]
        if len(rings[0]) >= 3:
            polygons.append((joined([ring for ring in rings if len(ring) >= 3]) - 0.5) / side)
    polygons = polygons or [np.array([[0, 0], [1, 0], [1, 1], [0, 1]])]
    corners = (box[:2] + polygon.clip(0, 1) * (box[2:] - box[:2]) for polygon in polygons)
    return msgspec.json.encode([own.round(2).ravel().tolist() for own in corners])
