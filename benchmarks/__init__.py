"""Timings beside the peers. `python -m benchmarks --help` starts here; docs/speed.md explains."""
