"""An image's instances as one 16-bit PNG of their numbers."""

import cv2
import numpy as np
from detectron2.structures import Instances

from ..ops.masks import within_boxes


def encode_label_image(found: Instances) -> bytes:
    """Instances count from 1 in their order, or by their tracks. The likelier lies on top."""
    numbers = found.track_ids.tolist() if found.has("track_ids") else range(1, len(found) + 1)
    if max(numbers, default=0) > (highest := np.iinfo(np.uint16).max):
        raise OverflowError(f"a 16-bit image cannot number more than {highest:,} instances")
    labels = np.zeros(found.image_size, np.uint16)
    masks = within_boxes(found.mask_probs.cpu(), found.pred_boxes.tensor.cpu(), *found.image_size)
    for number, (window, inside) in zip(numbers, masks, strict=True):
        labels[window][inside & (labels[window] == 0)] = number
    return cv2.imencode(".png", labels)[1].tobytes()
