#!/usr/bin/env python
"""Train or score a detector; the same as `d2kit train`."""

import sys

import d2kit

if __name__ == "__main__":
    sys.exit(d2kit.main())
