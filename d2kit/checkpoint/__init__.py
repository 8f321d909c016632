"""The run folder, and weights from any source."""
