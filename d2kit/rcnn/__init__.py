"""Detectron2's RPN and ROI heads on whole padded batches, with the same weights and results."""

from .roi_heads import BatchedROIHeads
from .rpn import BatchedRPN

__all__ = ["BatchedROIHeads", "BatchedRPN"]
