"""Consensus control (Kong et al. 2021): extra gossip rounds that keep the workers together."""
