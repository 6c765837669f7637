"""Markov chain moves on a factor graph that is held in plain arrays."""
