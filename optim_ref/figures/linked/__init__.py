"""Linked figures: several views of the same runs, which follow a dragged parameter."""
