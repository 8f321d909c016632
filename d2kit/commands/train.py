"""`d2kit train`."""

import argparse

from ..engine.hooks import Stopped
from ..engine.launching import train


def run(args: argparse.Namespace) -> int:
    try:
        train(**vars(args))
    except Stopped as stop:
        return 128 + stop.signal_number
    return 0
