# The paper's structure: Y alone goes to the head, nothing is fused, and the losses alternate.
MODEL:
  DIAGNET:
    OUT_CHANNELS: 0
    RESIDUAL: false
    FUSE: false
    DIAGONAL: {WEIGHT: 1.0, ALTERNATE: true, TARGET: soft, LOSS: comp, ALPHA: 1.0}
