"""`d2kit export`."""

import argparse

from ..inference.exporting import export


def run(args: argparse.Namespace) -> None:
    export(args.run_dir, args.output, args.images)
