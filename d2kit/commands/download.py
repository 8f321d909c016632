"""`d2kit download`."""

import argparse

from ..data.download import download


def run(args: argparse.Namespace) -> None:
    download(args.dataset)
