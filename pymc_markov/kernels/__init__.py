"""Numba loops on plain arrays. Nothing here knows about PyMC."""
