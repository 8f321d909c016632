"""A user's train_net.py, with a key, a head, a mapper and a hook of its own."""

import sys

from detectron2.config import CfgNode
from detectron2.data import DatasetMapper
from detectron2.engine import HookBase
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from torch import nn

import d2kit


@d2kit.register_config
def add_brightness_config(cfg):
    cfg.MODEL.BRIGHTNESS = CfgNode({"WEIGHT": 1.0})
    cfg.INPUT.BRIGHTNESS_UNIT = 1.0


@ROI_HEADS_REGISTRY.register()
class BrightnessHeads(StandardROIHeads):
    """Also learns each image's brightness."""

    def __init__(self, cfg, input_shape):
        super().__init__(cfg, input_shape)
        self.brightness = nn.Linear(input_shape["p5"].channels, 1)
        self.weight = cfg.MODEL.BRIGHTNESS.WEIGHT

    def forward(self, images, features, proposals, targets=None):
        results, losses = super().forward(images, features, proposals, targets)
        if self.training:
            guesses = self.brightness(
                features["p5"]
                .view(-1, *features["p5"].shape[2:])
                .mean((1, 2))
                .view(len(targets), -1)
            )
            errors = [(g - t.brightness).abs().sum() for g, t in zip(guesses, targets, strict=True)]
            losses["loss_brightness"] = self.weight * sum(errors)
        return results, losses


@d2kit.MAPPER_REGISTRY.register()
def brightness_mapper(cfg, is_train):
    stock = DatasetMapper(cfg, is_train)

    def mapper(record):
        record = stock(record)
        if is_train:
            value = record["image"].float().mean() / cfg.INPUT.BRIGHTNESS_UNIT
            record["instances"].brightness = value.repeat(len(record["instances"]))
        return record

    return mapper


@d2kit.HOOK_REGISTRY.register()
class LossRecorder(HookBase):
    def __init__(self):
        self.losses = []

    def after_step(self):
        self.losses.append(self.trainer.storage.history("loss_brightness").latest())
        self.trainer.storage.put_scalar("recorded", len(self.losses), smoothing_hint=False)

    def state_dict(self):
        return {"losses": self.losses}

    def load_state_dict(self, state):
        self.losses = state["losses"]


if __name__ == "__main__":
    sys.exit(d2kit.main())
