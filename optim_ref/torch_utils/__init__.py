"""Utilities for torch: RNG state, buffers, devices, distributed ranks and private API."""
