"""A mask over each box, for any class: the shape from the neck, the edges from the pixels.

Shapes: B images, G padded true boxes an image, R boxes in all, M the side of a mask.
"""

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from ...ops import plain
from ...ops.masks import resample
from .boxes import jitter
from .layers import Residual, conv_block
from .neck import DETAIL_CHANNELS, Features

MASK_SIZE = 28
_COARSE_DIM = 48
_FINE_DIM = 32
_DETAIL_STRIDE = 4
_JITTER = 0.08


class MaskHead(nn.Module):
    def __init__(self, input_shape: ShapeSpec, masks_per_image: int) -> None:
        """
        Args:
            input_shape: of the finest level.
            masks_per_image: a step trains on at most this many objects times the batch size.
        """
        super().__init__()
        self.stride = input_shape.stride
        self.masks_per_image = masks_per_image
        self.level = conv_block(input_shape.channels, _COARSE_DIM, 1)
        self.position = nn.Parameter(torch.zeros(1, _COARSE_DIM, MASK_SIZE // 2, MASK_SIZE // 2))
        self.coarse = nn.Sequential(
            Residual(_COARSE_DIM), Residual(_COARSE_DIM), conv_block(_COARSE_DIM, _FINE_DIM, 1)
        )
        self.edges = conv_block(DETAIL_CHANNELS[_DETAIL_STRIDE] + 3, _FINE_DIM)
        self.fine = nn.Sequential(Residual(_FINE_DIM), Residual(_FINE_DIM))
        self.predictor = nn.Conv2d(_FINE_DIM, 1, 1)

    def forward(self, images: Tensor, features: Features, owners: Tensor, boxes: Tensor) -> Tensor:
        """Logits (R, M, M) over ``boxes`` (R, 4), which lie in the images ``owners`` (R,)."""
        rois = torch.cat([owners[:, None].to(boxes.dtype), boxes], 1)

        def crop(x: Tensor, stride: int, size: int, samples: int) -> Tensor:
            if plain.is_wanted():
                return plain.roi_align(*plain.as_cells(x, owners), boxes / stride, size, samples)
            crops = roi_align(x.float(), rois, size, 1 / stride, samples, aligned=True)
            return crops.contiguous(memory_format=torch.channels_last)

        coarse = crop(self.level(features.levels[0]), self.stride, MASK_SIZE // 2, 1)
        coarse = self.coarse(coarse + self.position)
        detail = crop(features.details[_DETAIL_STRIDE], _DETAIL_STRIDE, MASK_SIZE, 1)
        edges = self.edges(torch.cat([detail, crop(images, 1, MASK_SIZE, 2)], 1))
        x = edges + F.interpolate(coarse, scale_factor=2.0, mode="bilinear")
        return self.predictor(self.fine(x))[:, 0].float()

    def loss(
        self,
        images: Tensor,
        features: Features,
        gt_boxes: Tensor,
        gt_classes: Tensor,
        gt_masks: Tensor,
    ) -> Tensor:
        """Cross entropy over jittered boxes of randomly chosen objects that have masks."""
        masks = gt_masks.flatten(0, 1)
        usable = (gt_classes.flatten() >= 0) & (masks.flatten(1).amax(1) > 0)
        shuffled = torch.rand_like(usable, dtype=torch.float32).masked_fill(~usable, -1)
        order = shuffled.argsort(descending=True)
        # Where there are too few objects they repeat, so that the norms never see padding.
        slots = torch.arange(len(gt_boxes) * self.masks_per_image, device=order.device)
        chosen = order[slots % usable.sum().clamp(min=1)]

        true_boxes = gt_boxes.flatten(0, 1)[chosen]
        boxes = jitter(true_boxes, _JITTER)
        steps = (torch.arange(MASK_SIZE, device=boxes.device) + 0.5) / MASK_SIZE
        xs = torch.lerp(boxes[:, 0:1], boxes[:, 2:3], steps)
        ys = torch.lerp(boxes[:, 1:2], boxes[:, 3:4], steps)
        targets = resample(masks[chosen], true_boxes, xs, ys)
        logits = self(images, features, chosen // gt_boxes.shape[1], boxes)
        return 4 * F.binary_cross_entropy_with_logits(logits, targets) * usable.any()
