"""Errors that are reported as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the key, the value and the way out."""


class ClusterError(RuntimeError):
    """The machines, not the input, stopped the run."""


class ActorLost(ClusterError):
    """A process died or hangs, so the run may go on with new ones."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid word, or an empty string if none is near."""
    nearest = get_close_matches(word.lower(), list(valid), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
