"""The padded batch that every model takes.

Shapes: N images, V windows an image, G object slots, M the side of a mask, K keypoints.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

# "images" (N, H, W, 3) uint8 RGB, and "image_sizes" (N, 2), the height and width before padding.
# A training batch also has "windows" (N, V, 4), the XYXY parts that are not padding, "gt_boxes"
# (N, G, 4), "gt_classes" (N, G) with -1 in empty slots and, with masks, "gt_masks" (N, G, M, M).
# With keypoints, it has "gt_keypoints" (N, G, K, 3): x, y, and 0 where there is none.
# Its "sources", "placements" and "bounds" are those of a ``Sample``, for warping cached maps.
# A test batch has "output_sizes" (N, 2), of the images before they were resized.
Batch = dict[str, Tensor]


def stack_images(images: Sequence[np.ndarray], height: int, width: int) -> Batch:
    pixels = np.zeros((len(images), height, width, 3), np.uint8)
    for slot, image in zip(pixels, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    sizes = torch.tensor([image.shape[:2] for image in images])
    return {"images": torch.from_numpy(pixels), "image_sizes": sizes}


def targets(batch: Batch) -> dict[str, Tensor]:
    return {name: value for name, value in batch.items() if name.startswith("gt_")}


def holds_image(batch: Batch, channels: int = 1) -> Tensor:
    """(N, H, W * channels), false in the padding."""
    sizes = batch["image_sizes"]
    whole = torch.cat([torch.zeros_like(sizes), sizes.flip(1)], 1)[:, None]
    _, height, width, _ = batch["images"].shape
    ys = torch.arange(height, device=sizes.device)
    xs = torch.arange(width * channels, device=sizes.device) // channels
    shown = []
    for window in batch.get("windows", whole).unbind(1):
        rows = (ys >= window[:, 1:2]) & (ys < window[:, 3:4])
        columns = (xs >= window[:, 0:1]) & (xs < window[:, 2:3])
        shown.append(rows[:, :, None] & columns[:, None, :])
    inside = shown[0]
    for more in shown[1:]:
        inside = inside | more
    return inside


def with_recurring_slots(batch: Batch, device: torch.device) -> Batch:
    """Pad the objects to 64, 128, 256... slots, so that a GPU sees few shapes."""
    slots = batch["gt_classes"].shape[1]
    extra = max(1 << (slots - 1).bit_length(), 64) - slots
    padded = {}
    for name, value in targets(batch).items():
        padding = (0, 0) * (value.dim() - 2) + (0, extra)
        empty = -1 if name == "gt_classes" else 0
        padded[name] = F.pad(value.to(device, non_blocking=True), padding, value=empty)
    return batch | padded
