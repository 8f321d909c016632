"""Detectron2's own models, which take and give ``Instances``, behind the padded interface."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling.roi_heads import (
    FastRCNNOutputLayers,
    KRCNNConvDeconvUpsampleHead,
    MaskRCNNConvUpsampleHead,
)
from detectron2.structures import Boxes, Instances, Keypoints
from torch import Tensor, nn

from diagnet_d2.padded import pad

from ..ops.batch import Batch, targets
from ..ops.masks import BoxMasks
from .interface import ClassLayer, PaddedModel


class StockModel(PaddedModel):
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        inputs = self.inputs(batch)
        for i, record in enumerate(inputs):
            used = batch["gt_classes"][i] >= 0
            own = {name: value[i][used] for name, value in targets(batch).items()}
            instances = Instances(tuple(record["image"].shape[1:]), gt_classes=own["gt_classes"])
            instances.gt_boxes = Boxes(own["gt_boxes"])
            if "gt_masks" in own:
                instances.gt_masks = BoxMasks(own["gt_masks"], own["gt_boxes"])
            if "gt_keypoints" in own:
                instances.gt_keypoints = Keypoints(own["gt_keypoints"])
            record["instances"] = instances
        return self.network(inputs)

    def detect(self, batch: Batch) -> dict[str, Tensor]:
        results = self.inference(self.inputs(batch))
        found = {
            "boxes": pad([r.pred_boxes.tensor for r in results]),
            "scores": pad([r.scores.float() for r in results], -1),
            "classes": pad([r.pred_classes for r in results]),
        }
        if results[0].has("pred_masks"):
            found["masks"] = pad([r.pred_masks[:, 0].float() for r in results])
        if results[0].has("pred_keypoints"):
            found["keypoints"] = pad([r.pred_keypoints.float() for r in results])
        return found

    def inputs(self, batch: Batch) -> list[dict[str, Any]]:
        pairs = zip(self.pixels(batch), batch["image_sizes"].tolist(), strict=True)
        return [{"image": pixels[:h, :w].permute(2, 0, 1)} for pixels, (h, w) in pairs]

    def inference(self, inputs: list[dict[str, Any]]) -> list[Instances]:
        return [output["instances"] for output in self.network(inputs)]


class StockDense(StockModel):
    """RetinaNet and FCOS."""

    def __init__(self, network: nn.Module, cfg: CfgNode) -> None:
        super().__init__(network, cfg)
        self.network.head.register_forward_hook(_to_float32)

    def class_layers(self) -> list[ClassLayer]:
        layer = self.network.head.cls_score
        return [ClassLayer(layer, groups=layer.out_channels // self.network.num_classes)]


def _to_float32(_: nn.Module, __: Any, outputs: list[list[Tensor]]) -> list[list[Tensor]]:
    """The box arithmetic after a dense head needs float32."""
    return [[x.float() for x in part] for part in outputs]


def _as_plain_maps(_: nn.Module, __: Any, maps: Tensor) -> Tensor:
    """The keypoints' loss takes no channels-last maps, and their peaks need float32."""
    return maps.float().contiguous()


class StockRCNN(StockModel):
    def __init__(self, network: nn.Module, cfg: CfgNode) -> None:
        super().__init__(network, cfg)
        for module in network.modules():
            if isinstance(module, KRCNNConvDeconvUpsampleHead):
                module.score_lowres.register_forward_hook(_as_plain_maps)

    def inference(self, inputs: list[dict[str, Any]]) -> list[Instances]:
        return self.network.inference(inputs, do_postprocess=False)

    def masks(self, batch: Batch, boxes: Tensor, classes: Tensor) -> Tensor:
        size = tuple(batch["image_sizes"][0].tolist())
        given = Instances(size, pred_boxes=Boxes(boxes), pred_classes=classes)
        features = self.network.backbone(self.network.preprocess_image(self.inputs(batch)).tensor)
        (found,) = self.network.roi_heads.forward_with_given_boxes(features, [given])
        return found.pred_masks[:, 0].float()

    def class_layers(self) -> list[ClassLayer]:
        settings, layers = self.cfg.MODEL, []
        for module in self.network.roi_heads.modules():
            if isinstance(module, FastRCNNOutputLayers):
                layers.append(ClassLayer(module.cls_score, after=1))
                if not settings.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG:
                    layers.append(
                        ClassLayer(module.bbox_pred, width=len(module.box2box_transform.weights))
                    )
            is_mask_head = isinstance(module, MaskRCNNConvUpsampleHead)
            if is_mask_head and not settings.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK:
                layers.append(ClassLayer(module.predictor))
        return layers


class StockPanoptic(StockRCNN):
    """Its detections are its things. Its stuff is scored on Detectron2's path."""

    def inference(self, inputs: list[dict[str, Any]]) -> list[Instances]:
        things, _ = self.network.inference(inputs, do_postprocess=False)
        return things
