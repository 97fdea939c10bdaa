"""The built-in models, and the wrapper that every model runs in."""
