"""Plots of a surface and of its checkpoint paths."""
