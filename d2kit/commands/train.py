"""`d2kit train`."""

import argparse

from ..engine.hooks import Stopped
from ..engine.launching import end_rank, train, under_torchrun


def run(args: argparse.Namespace) -> int:
    try:
        train(**vars(args))
    except Stopped as stop:
        return 128 + stop.signal_number
    if under_torchrun():
        end_rank(0)
    return 0
