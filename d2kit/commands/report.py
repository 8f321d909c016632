"""`d2kit report`."""

import argparse
from pathlib import Path

from ..checkpoint.run_folder import RunFolder
from ..report.page import write_report


def run(args: argparse.Namespace) -> None:
    folders = [RunFolder(path) for path in args.run_dirs]
    default = folders[0].report if len(folders) == 1 else Path(folders[0].report.name)
    output = args.output or default
    write_report(args.run_dirs, output)
    print(output)
