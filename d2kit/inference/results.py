"""Detections as COCO results."""

from typing import Any

from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Instances

from ..ops.masks import encode


def to_results(instances: Instances, image_id: Any) -> list[dict[str, Any]]:
    """From a stock model's or a ``Detector``'s output. "category_id" indexes the classes."""
    fields = dict(instances.get_fields())
    probs = fields.pop("mask_probs", None)
    if "pred_keypoints" in fields:  # Detectron2 moves them by half a pixel, in place.
        fields["pred_keypoints"] = fields["pred_keypoints"].clone()
    results = instances_to_coco_json(Instances(instances.image_size, **fields).to("cpu"), image_id)
    if probs is not None:
        rles = encode(probs, instances.pred_boxes.tensor, *instances.image_size)
        for result, rle in zip(results, rles, strict=True):
            result["segmentation"] = rle
    return results
