"""Config keys of DiagNet."""

from detectron2.config import CfgNode

from timm_d2 import add_timm_config


def add_diagnet_config(cfg: CfgNode) -> None:
    """Add ``MODEL.TIMM`` and ``MODEL.DIAGNET``."""
    add_timm_config(cfg)

    net = cfg.MODEL.DIAGNET = CfgNode()
    net.NUM_CLASSES = 80
    # The registered backbone under the neck, and the maps taken from it.
    net.BOTTOM_UP = "build_timm_backbone"
    net.IN_FEATURES = ["res3", "res4", "res5"]
    # Width of the 1x1 laterals; 0 puts the graphs on the maps as they are.
    net.OUT_CHANNELS = 256
    # Nodes along a side of each level's graph, and the paper's L'.
    net.GRIDS = [28, 28, 14]
    net.EMBED_DIM = 64
    # Output X + gain * Y, where the paper outputs Y.
    net.RESIDUAL = True
    # Fuse the levels top-down, as FPN does. The paper does not.
    net.FUSE = True
    # At test time, resize images to this multiple of their original size, and pad them to a square
    # of at least this side. 0 does neither.
    net.SCALE_TEST = 0.0
    net.SQUARE_TEST = 0

    loss = net.DIAGONAL = CfgNode()
    loss.WEIGHT = 0.0
    # "min" (eq. 4) or "comp" (eq. 7).
    loss.LOSS = "comp"
    # "hard" (eq. 5, 6) or "soft" (eq. 8-10).
    loss.TARGET = "soft"
    loss.ALPHA = 1.0
    # Square the distance in eq. 8. False is the equation as printed.
    loss.SQUARED = True
    # Alternate a diagonal epoch and a detection epoch; False trains both losses jointly.
    loss.ALTERNATE = False
    # Steps in one such epoch. d2kit sets it from the data.
    loss.EPOCH_ITERS = 0

    head = net.HEAD = CfgNode()
    # "anchor_free" or "fc" (YOLOv1).
    head.NAME = "anchor_free"
    head.IN_FEATURES = ["p3", "p4", "p5"]
    # Multiplies the detection losses. YOLO's SGD recipe expects the batch size here.
    head.LOSS_WEIGHT = 1.0
    head.SCORE_THRESH_TEST = 0.001
    head.NMS_THRESH_TEST = 0.7
    # Anchor-free head: branch widths, and bins for each side of a box.
    head.BOX_DIM = 64
    head.CLS_DIM = 256
    head.NUM_BINS = 16
    # Anchor-free head: the weight of its class loss, and the scale at which each branch's last
    # norm starts. AdamW moves a weight by about the rate a step, so a gain speeds up the logits.
    head.CLS_WEIGHT = 0.5
    head.GAIN = 1.0
    # Fully connected head: cells along a side, boxes in a cell, hidden width.
    head.FC_GRID = 7
    head.FC_BOXES = 2
    head.FC_DIM = 4096
