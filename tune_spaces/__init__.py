"""The home of Ray Tune search spaces. This version has no sweeps, so it ships none."""
