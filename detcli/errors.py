"""The errors that reach the user as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The user's mistake (exit status 2). The message gives the place, the cause and a way out."""


class RunError(Exception):
    """A failure with a known cause that is not the user's mistake (exit status 1)."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them if none is near."""
    names = list(valid)
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to set."
