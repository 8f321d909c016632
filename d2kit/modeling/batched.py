"""The models that compute on padded tensors: the batched R-CNNs, DiagNet and the default model."""

from functools import cached_property

from torch import Tensor, nn

from apn_d2 import APN
from diagnet_d2 import FullyConnectedHead

from ..ops.batch import Batch, targets
from ..ops.boxes import select_detections
from ..ops.pyramid import Pyramid
from .foundation.meta_arch import Findings
from .foundation.neck import Features
from .interface import ClassLayer, PaddedModel
from .stock import StockRCNN

Tensors = dict[str, Tensor]


class _DetectsInTwoParts(PaddedModel):
    traceable = True

    @cached_property
    def reads_pixels(self) -> bool:  # type: ignore[override]
        """APN tells an image from its padding by them."""
        return bool(self.users_parts()) or any(isinstance(m, APN) for m in self.modules())

    def detect(self, batch: Batch) -> Tensors:
        return self.finish(self.dense(batch), batch)


class PaddedRCNN(_DetectsInTwoParts, StockRCNN):
    """An R-CNN that detects on padded tensors, and trains on Detectron2's path."""

    def dense(self, batch: Batch) -> Tensors:
        features = self.network.backbone(self.normalized(batch))
        proposer = self.network.proposal_generator
        levels = zip(proposer.in_features, proposer.dense_outputs(features), strict=True)
        return features | {f"rpn/{name}": outputs for name, outputs in levels}

    def finish(self, dense: Tensors, batch: Batch, lowest: float = 0) -> Tensors:
        pyramid, _, proposals, valid = self._propose(dense, batch)
        return self.network.roi_heads.detect(
            pyramid, proposals, valid, batch["image_sizes"], lowest
        )

    def _propose(
        self, dense: Tensors, batch: Batch
    ) -> tuple[Pyramid, list[Tensor], Tensor, Tensor]:
        proposer = self.network.proposal_generator
        features = {name: x for name, x in dense.items() if not name.startswith("rpn/")}
        outputs = [dense[f"rpn/{name}"] for name in proposer.in_features]
        anchors = proposer.anchors(features)
        proposals, _, valid = proposer.propose(outputs, anchors, batch["image_sizes"])
        return Pyramid(features), anchors, proposals, valid


class BatchedRCNN(PaddedRCNN):
    fixed_shapes = True

    def losses(self, batch: Batch) -> Tensors:
        pyramid, anchors, proposals, valid = self._propose(self.dense(batch), batch)
        losses = self.network.proposal_generator.sampled_losses(
            pyramid, anchors, batch["gt_boxes"], batch["gt_classes"]
        )
        heads = self.network.roi_heads
        return heads.sampled_losses(pyramid, proposals, valid, **targets(batch)) | losses


class PaddedDiagNet(_DetectsInTwoParts):
    fixed_shapes = True

    def losses(self, batch: Batch) -> Tensors:
        return self.network.losses(self.normalized(batch), **targets(batch))

    def dense(self, batch: Batch) -> Tensors:
        boxes, scores = self.network.candidates(self.normalized(batch))
        return {"boxes": boxes, "scores": scores}

    def finish(self, dense: Tensors, batch: Batch, lowest: float = 0) -> Tensors:
        limits: tuple[float, float, int] = self.network.selection_limits
        sizes = batch["image_sizes"]
        return select_detections(dense["boxes"], dense["scores"], sizes, *limits, lowest)

    def candidates(self, batch: Batch) -> Tensors:
        return self.dense(batch)

    def traces_at_any_size(self) -> bool:
        has_fixed_cells = isinstance(self.network.head, FullyConnectedHead)
        return not has_fixed_cells and super().traces_at_any_size()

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
    reads_pixels = True

    def dense(self, batch: Batch) -> Tensors:
        boxes, scores, features = self.network.find(self.normalized(batch))
        maps = {"level": features.levels[0], "semantic": features.semantic}
        maps |= {f"detail/{stride}": x for stride, x in features.details.items()}
        return {"boxes": boxes, "scores": scores, **maps}

    def finish(self, dense: Tensors, batch: Batch, lowest: float = 0) -> Tensors:
        findings = _as_findings(dense)
        count = self.network.contenders(findings, lowest) if lowest else None
        boxes, scores = self.network.propose(findings, count)
        found = super().finish({"boxes": boxes, "scores": scores}, batch, lowest if count else 0)
        if self.network.mask_on:
            return self.network.with_masks(found, self.normalized(batch), findings.features)
        return found

    def candidates(self, batch: Batch) -> Tensors:
        if self.network.mask_on:
            return PaddedModel.candidates(self, batch)
        boxes, scores = self.network.candidates(self.normalized(batch))
        return {"boxes": boxes, "scores": scores}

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


def _as_findings(dense: Tensors) -> Findings:
    """Of the pyramid, the later stages read only the finest level."""
    details = {
        int(name.removeprefix("detail/")): x
        for name, x in dense.items()
        if name.startswith("detail/")
    }
    features = Features([dense["level"]], details, dense["semantic"])
    return Findings(dense["boxes"], dense["scores"], features)
