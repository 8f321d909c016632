"""From Detectron2's ``Instances`` to padded tensors."""

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.augment import MASK_SIZE


def pad(tensors: list[Tensor], value: float = 0) -> Tensor:
    """Stack (G_i, ...) tensors as (N, G, ...), with G at least 1."""
    one = tensors[0].new_zeros(1, *tensors[0].shape[1:])
    return pad_sequence([*tensors, one], batch_first=True, padding_value=value)[:-1]


def pad_targets(instances: list[Instances], with_masks: bool = False) -> dict[str, Tensor]:
    """The "gt_*" entries of a :data:`~d2kit.data.loader.Batch`."""
    targets = {
        "gt_boxes": pad([x.gt_boxes.tensor for x in instances]),
        "gt_classes": pad([x.gt_classes for x in instances], -1),
    }
    if with_masks:
        device = targets["gt_boxes"].device
        masks = [
            x.gt_masks.crop_and_resize(x.gt_boxes.tensor, MASK_SIZE).to(device)
            if len(x)
            else torch.zeros(0, MASK_SIZE, MASK_SIZE, dtype=torch.bool, device=device)
            for x in instances
        ]
        targets["gt_masks"] = pad(masks)
    return targets
