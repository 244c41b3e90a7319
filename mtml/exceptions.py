"""The error that marks a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in the data, the settings or a path.

    It is a `ValueError`. Its message names the cause and the fix.
    """


class NothingToLearnError(InputError):
    """No class has two rows in one task."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, or else all of them."""
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known) or 'none'}"
