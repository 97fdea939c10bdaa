"""Saving a run between two steps, and going on from there on any layout."""
