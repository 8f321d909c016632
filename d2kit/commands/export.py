"""`d2kit export`."""

import argparse

from ..engine.exporting import Options, export
from ..utils.errors import UserError


def run(args: argparse.Namespace) -> None:
    if not args.static and (args.size or args.batch is not None):
        raise UserError(
            "--size and --batch need --static: the other file takes one image of any size"
        )
    if args.static and args.threshold is not None:
        raise UserError(
            "--threshold would have no effect: a static file returns all its candidates"
        )
    options = Options(
        static=args.static,
        int8=args.int8,
        size=args.size,
        batch=1 if args.batch is None else args.batch,
        threshold=args.threshold or 0,
        images=args.images,
    )
    export(args.run_dir, args.output, options)
