"""`d2kit reproduce`: the papers' tables, from manifests in configs/tables."""

import argparse

from .command import reproduce
from .listing import list_tables
from .runs import Options


def run(args: argparse.Namespace) -> int:
    if args.list or not args.table:
        print(list_tables())
        return 0
    rows = args.rows.split(",") if args.rows else None
    options = Options(args.output, args.data, args.opts, args.seeds, args.jobs, args.num_gpus)
    return reproduce(args.table, options, [] if args.no_train else rows)
