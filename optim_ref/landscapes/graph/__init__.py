"""Trace a forward pass once, and evaluate it at many points of a plane."""
