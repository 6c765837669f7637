"""Plots, drawn through ArviZ's backends."""
