"""A run's self-contained report.html."""
