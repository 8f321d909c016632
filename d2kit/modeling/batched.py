"""The models that compute on padded tensors: the batched R-CNN, DiagNet and the default model."""

from torch import Tensor, nn

from diagnet_d2 import FullyConnectedHead

from ..ops.batch import Batch, targets
from ..ops.boxes import nms
from ..ops.pyramid import Pyramid
from .interface import ClassLayer, PaddedModel
from .stock import StockRCNN


class BatchedRCNN(StockRCNN):
    fixed_shapes = True
    exports_any_size = True

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        pyramid, anchors, proposals, valid = self._propose(batch)
        losses = self.network.proposal_generator.sampled_losses(
            pyramid, anchors, batch["gt_boxes"], batch["gt_classes"]
        )
        heads = self.network.roi_heads
        return heads.sampled_losses(pyramid, proposals, valid, **targets(batch)) | losses

    def detect(self, batch: Batch) -> dict[str, Tensor]:
        pyramid, _, proposals, valid = self._propose(batch)
        return self.network.roi_heads.detect(pyramid, proposals, valid, batch["image_sizes"])

    def _propose(self, batch: Batch) -> tuple[Pyramid, list[Tensor], Tensor, Tensor]:
        proposer = self.network.proposal_generator
        features = self.network.backbone(self.normalized(batch))
        anchors = proposer.anchors(features)
        proposals, _, valid = proposer.propose(features, anchors, batch["image_sizes"])
        return Pyramid(features), anchors, proposals, valid


class PaddedDiagNet(PaddedModel):
    fixed_shapes = True

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.network.losses(self.normalized(batch), **targets(batch))

    def detect(self, batch: Batch) -> dict[str, Tensor]:
        return self.network.detect(self.normalized(batch), batch["image_sizes"], nms)

    def class_layers(self) -> list[ClassLayer]:
        head = self.network.head
        if isinstance(head, FullyConnectedHead):
            return [ClassLayer(head.predictor, groups=head.grid**2, before=5 * head.num_boxes)]
        return [ClassLayer(branch[-1]) for branch in head.cls_branches]

    @property
    def phase(self) -> str:
        return self.network.phase

    @property
    def has_phases(self) -> bool:
        return self.network.epoch_iters is not None


class PaddedFoundation(PaddedDiagNet):
    exports_any_size = True

    def class_layers(self) -> list[ClassLayer]:
        return [ClassLayer(self.network.classifier.predictor, after=1)]

    def masks(self, batch: Batch, boxes: Tensor, classes: Tensor) -> Tensor:
        images = self.normalized(batch)
        return self.network.masks(images, self.network.backbone.features(images), boxes[None])[0]

    def optional_parts(self) -> dict[str, str]:
        return {"mask head": "mask_head."}

    def _not_hidden(self) -> list[nn.Module]:
        return [*super()._not_hidden(), self.network.classifier]

    def rate_factors(self) -> dict[nn.Parameter, float]:
        """The classifier reads the trunk's own features, and soon overfits at the neck's rate."""
        return dict.fromkeys(self.network.classifier.parameters(), 0.2)
