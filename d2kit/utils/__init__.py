"""Errors, files, logs, and what differs between versions of Detectron2."""
