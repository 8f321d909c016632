"""Scoring detections against the same records that training reads."""
