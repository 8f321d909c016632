"""The error for a user's mistake, which the command line prints without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Its message names the cause and the remedy."""


class SharedError(UserError):
    """One that all processes of a run raise together, so that only one need report it."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name closest to ``name``; empty if none is close."""
    by_lower = {k.lower(): k for k in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
