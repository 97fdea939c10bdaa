"""What a user should know about their graph."""

import logging
from functools import lru_cache

log = logging.getLogger(__name__)


@lru_cache(maxsize=64)
def note(message: str) -> None:
    """Said once, though a sweep builds the graph for every trial."""
    log.warning("topology: %s", message)
