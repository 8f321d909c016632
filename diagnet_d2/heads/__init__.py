"""One-stage heads.

A head maps a list of features to raw outputs. ``losses`` scores those against padded ground
truth, and ``decode`` turns them into boxes (B, A, 4) and class scores (B, A, K).
"""

from .anchor_free import AnchorFreeHead
from .fully_connected import FullyConnectedHead

__all__ = ["AnchorFreeHead", "FullyConnectedHead"]
