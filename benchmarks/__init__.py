"""`dsgd run` beside the alternatives: `python -m benchmarks`."""
