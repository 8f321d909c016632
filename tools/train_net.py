#!/usr/bin/env python
"""Train or score a detector; the same as `d2kit train`."""

import sys

from d2kit.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
