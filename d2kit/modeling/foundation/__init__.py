"""The default model: a pretrained trunk under APN, DiagNet's anchor-free head and box refiners."""

from .meta_arch import FoundationDetector
from .neck import FoundationNeck, build_foundation_backbone

__all__ = [
    "Candidates",
    "FoundationDetector",
    "FoundationNeck",
    "build_foundation_backbone",
]
