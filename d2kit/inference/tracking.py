"""Following objects from frame to frame, with ByteTrack (Zhang et al., ECCV 2022) of `trackers`."""

from importlib.util import find_spec

import numpy as np
import torch
from detectron2.structures import Instances
from torchvision.ops import nms

from ..ops.neighbours import iou
from ..utils.errors import UserError

# Weaker detections than those that start a track keep it alive, down to this score.
_WEAKEST = 0.1
# Detections of two classes that overlap this much are one object.
_SAME_OBJECT = 0.8


def check_installed() -> None:
    if find_spec("trackers") is None:
        raise UserError("Tracking needs another package: pip install trackers")


class Tracker:
    def __init__(self, threshold: float) -> None:
        """
        Args:
            threshold: the score that starts a track. It must be seen in the next frame too.
        """
        from trackers import ByteTrackTracker

        self.threshold, self.weakest = threshold, min(_WEAKEST, threshold)
        self._tracker = ByteTrackTracker(
            track_activation_threshold=threshold, high_conf_det_threshold=threshold
        )
        self._before: Instances | None = None
        self._highest = 0

    def add(self, found: Instances) -> Instances:
        """A frame's detections with ``track_ids``, 0 for none. The next call may fill some in."""
        from supervision import Detections

        found = found.to("cpu")
        found = found[nms(found.pred_boxes.tensor, found.scores, _SAME_OBJECT)]
        boxes, rows = found.pred_boxes.tensor.numpy(), np.arange(len(found))
        followed = self._tracker.update(
            Detections(boxes, confidence=found.scores.numpy(), data={"row": rows})
        )
        ids = np.zeros(len(found), np.int64)
        if followed.tracker_id is not None and len(followed):
            ids[np.asarray(followed.data["row"], int)] = followed.tracker_id + 1
        found.track_ids = torch.from_numpy(ids)
        if self._before is not None:
            confirmed = found[found.track_ids > self._highest]
            _name_first_sightings(self._before, confirmed, self.threshold)
        self._before, self._highest = found, int(ids.max(initial=self._highest))
        return found


def _name_first_sightings(before: Instances, confirmed: Instances, threshold: float) -> None:
    """ByteTrack numbers a track in its second frame. Give its first detection the number too."""
    boxes, ids = before.pred_boxes.tensor.numpy(), before.track_ids.numpy()
    for box, track in zip(confirmed.pred_boxes.tensor.numpy(), confirmed.track_ids, strict=True):
        overlaps = iou(boxes, box) * ((ids == 0) & (before.scores.numpy() >= threshold))
        if overlaps.any():
            ids[overlaps.argmax()] = track
