"""Splits as a dataset on disk, which d2kit, labelling tools and other trainers read."""

from .folder import FORMATS, write_dataset

__all__ = ["FORMATS", "write_dataset"]
