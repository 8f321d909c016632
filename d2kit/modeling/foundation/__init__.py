"""The default model: a pretrained trunk under APN, DiagNet's anchor-free head and box refiners."""

from .config import add_foundation_config
from .meta_arch import Candidates, FoundationDetector
from .neck import FoundationNeck, build_foundation_backbone

__all__ = [
    "Candidates",
    "FoundationDetector",
    "FoundationNeck",
    "add_foundation_config",
    "build_foundation_backbone",
]
