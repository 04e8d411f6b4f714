"""Passes over the IR, and the code generators. Nothing here imports torch or NumPy."""
