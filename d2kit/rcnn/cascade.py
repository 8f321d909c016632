"""Cascade R-CNN's heads, which also detect on a padded batch. They train as Detectron2's do.

Shapes: N images, Q proposals.
"""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.roi_heads import CascadeROIHeads
from torch import Tensor

from ..ops import boxes as box_ops
from ..ops.pyramid import Pyramid
from .roi_heads import REQUIRED, box_outputs, select_with_masks
from .rpn import unmet


@ROI_HEADS_REGISTRY.register()
class BatchedCascadeROIHeads(CascadeROIHeads):
    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        if faults := unmet(cfg, REQUIRED):
            raise ValueError(f"BatchedCascadeROIHeads needs {', '.join(faults)}")
        return super().from_config(cfg, input_shape)

    def detect(
        self,
        pyramid: Pyramid,
        proposals: Tensor,
        valid: Tensor,
        image_sizes: Tensor,
        lowest: float = 0,
    ) -> dict[str, Tensor]:
        """The last stage's boxes, with the mean of all stages' probabilities."""
        boxes, probabilities = proposals, []
        for head, predictor in zip(self.box_head, self.box_predictor, strict=True):
            boxes = box_ops.clip(boxes, image_sizes)
            logits, deltas = box_outputs(self, head, predictor, pyramid, boxes)
            boxes = box_ops.move(boxes, deltas, predictor.box2box_transform)
            probabilities.append(logits.softmax(2))
        mean = sum(probabilities[1:], probabilities[0]) / len(probabilities)
        return select_with_masks(self, predictor, pyramid, boxes, mean, valid, image_sizes, lowest)
