"""Is gossip worth it? Finished runs, priced on one network against tuned baselines."""
