"""Between Detectron2's ``Instances`` and padded tensors.

Shapes: B images, G object slots, D detection slots, M the side of a mask.
"""

from collections.abc import Sequence

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

# Each object's mask is a bitmap over its own box, of this many pixels a side.
MASK_SIZE = 112


def pad(tensors: Sequence[Tensor], value: float = 0, slots: int = 1) -> Tensor:
    """Stack (G_i, ...) tensors as (B, G, ...), with G at least ``slots``."""
    filler = tensors[0].new_zeros(slots, *tensors[0].shape[1:])
    return pad_sequence([*tensors, filler], batch_first=True, padding_value=value)[:-1]


def pad_ground_truth(
    boxes: Sequence[Tensor], classes: Sequence[Tensor], masks: Sequence[Tensor] = ()
) -> dict[str, Tensor]:
    """Boxes (B, G, 4), classes (B, G) with -1 in empty slots, and any masks (B, G, M, M)."""
    targets = {"gt_boxes": pad(boxes), "gt_classes": pad(classes, -1)}
    if masks:
        targets["gt_masks"] = pad(masks)
    return targets


def pad_instances(instances: Sequence[Instances], with_masks: bool = False) -> dict[str, Tensor]:
    """:func:`pad_ground_truth` of what a Detectron2 mapper gives."""
    return pad_ground_truth(
        [x.gt_boxes.tensor for x in instances],
        [x.gt_classes for x in instances],
        [_bitmaps(x) for x in instances] if with_masks else [],
    )


def _bitmaps(instances: Instances) -> Tensor:
    boxes = instances.gt_boxes.tensor
    if not len(instances):
        return boxes.new_zeros(0, MASK_SIZE, MASK_SIZE, dtype=torch.bool)
    return instances.gt_masks.crop_and_resize(boxes, MASK_SIZE).to(boxes.device)


def to_instances(
    found: dict[str, Tensor], image_sizes: Sequence[Sequence[int]], threshold: float = 0
) -> list[Instances]:
    """Each image's detections with a score of at least ``threshold``.

    Args:
        found: "boxes" (B, D, 4), "scores" (B, D) with -1 in empty slots, "classes" (B, D), and
            perhaps "masks" (B, D, M, M), which become ``pred_masks`` (D, 1, M, M), and
            "keypoints" (B, D, K, 3).
    """
    results = []
    for i, (height, width) in enumerate(image_sizes):
        keep = (found["scores"][i] >= threshold).nonzero()[:, 0]
        own = {name: value[i].index_select(0, keep) for name, value in found.items()}
        result = Instances((height, width), scores=own["scores"], pred_classes=own["classes"])
        result.pred_boxes = Boxes(own["boxes"])
        if "masks" in own:
            result.pred_masks = own["masks"][:, None]
        if "keypoints" in own:
            result.pred_keypoints = own["keypoints"]
        results.append(result)
    return results
