"""Machine code for the CPU, which the sweeps and the optimizer generate with numba."""
