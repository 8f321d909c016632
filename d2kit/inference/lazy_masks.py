"""``Instances`` whose masks take the size of the image only when they are asked for."""

from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances
from pycocotools import mask as mask_util
from torch import Tensor

from ..ops.masks import BoxMasks, encode, paste_in_boxes
from ..utils.errors import UserError

_MAX_BYTES = 2**34


class MaskedInstances(Instances):
    """``pred_masks`` is (D, H, W) bool, made on first use. Select the instances before that."""

    @classmethod
    def of(cls, found: Instances) -> Instances:
        """From a ``Detector``'s output."""
        if not found.has("mask_probs"):
            return found
        fields = dict(found.get_fields())
        masks = BoxMasks(fields.pop("mask_probs"), found.pred_boxes.tensor.clone())
        return cls(found.image_size, **fields, pred_masks=masks)

    def rles(self) -> list[dict[str, Any]]:
        """Each mask as COCO's compressed RLE, which is small at any size of image."""
        masks = self._fields["pred_masks"]
        if isinstance(masks, BoxMasks):
            return encode(masks.masks, masks.boxes, *self.image_size)
        bitmaps = (np.asfortranarray(mask.numpy(force=True), np.uint8) for mask in masks)
        return [rle | {"counts": rle["counts"].decode()} for rle in map(mask_util.encode, bitmaps)]

    def get(self, name: str) -> Any:
        if isinstance(value := self._fields[name], BoxMasks):
            value = self._fields[name] = self._pasted(value)
        return value

    def get_fields(self) -> dict[str, Any]:
        for name in self._fields:
            self.get(name)
        return self._fields

    def __getattr__(self, name: str) -> Any:
        super().__getattr__(name)  # Raises if there is no such field.
        return self.get(name)

    def __getitem__(self, item: Any) -> "MaskedInstances":
        return MaskedInstances(self.image_size, **super().__getitem__(item).get_fields())

    def to(self, *args: Any, **kwargs: Any) -> "MaskedInstances":
        return MaskedInstances(self.image_size, **super().to(*args, **kwargs).get_fields())

    def _pasted(self, masks: BoxMasks) -> Tensor:
        height, width = self.image_size
        if (size := len(masks) * height * width * torch.bool.itemsize) > _MAX_BYTES:
            raise UserError(
                f"{len(masks):,} masks of {width} x {height} would take {size / 2**30:,.0f} GiB. "
                "Select some, as in instances[:10].pred_masks, or use instances.rles()."
            )
        return paste_in_boxes(masks.masks, masks.boxes, height, width)
