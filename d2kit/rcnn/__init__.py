"""Detectron2's RPN and ROI heads on whole padded batches, with the same weights and results."""

from .cascade import BatchedCascadeROIHeads
from .roi_heads import BatchedROIHeads
from .rpn import BatchedRPN

__all__ = ["BatchedCascadeROIHeads", "BatchedROIHeads", "BatchedRPN"]
