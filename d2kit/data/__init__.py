"""Datasets: reading and checking them, and turning them into batches."""
