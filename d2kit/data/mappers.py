"""The mappers of Detectron2's path: its own, and one for the rotated boxes that it lacks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, detection_utils
from detectron2.structures import BoxMode

from ..config.extensions import MAPPER_REGISTRY, registered

Record = dict[str, Any]  # a dataset dict, or what a mapper makes of one
Mapper = Callable[[Record], Record | None]

MAPPER_REGISTRY.register(DatasetMapper)


@MAPPER_REGISTRY.register()
class RotatedMapper(DatasetMapper):
    """Boxes are XYWHA_ABS. An upright one gets the angle 0."""

    def _transform_annotations(self, record: Record, transforms: Any, image_shape: Any) -> None:
        objects = [item for item in record.pop("annotations") if not item.get("iscrowd")]
        for item in objects:
            item["bbox"] = transforms.apply_rotated_box(np.array([_rotated(item)], float))[
                0
            ].tolist()
        instances = detection_utils.annotations_to_instances_rotated(objects, image_shape)
        record["instances"] = detection_utils.filter_empty_instances(instances)


def _rotated(annotation: Record) -> list[float]:
    box, mode = list(map(float, annotation["bbox"])), BoxMode(annotation["bbox_mode"])
    if len(box) == 5:  # Detectron2's COCO reader calls these XYWH_ABS too.
        return box
    upright = BoxMode.convert(box, mode, BoxMode.XYWH_ABS)
    return BoxMode.convert(upright, BoxMode.XYWH_ABS, BoxMode.XYWHA_ABS)


def build_mapper(cfg: CfgNode, is_train: bool) -> Mapper:
    return registered(MAPPER_REGISTRY, "DATALOADER.MAPPER", cfg.DATALOADER.MAPPER)(cfg, is_train)
