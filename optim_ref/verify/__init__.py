"""Compare optimizers by their trajectories: diff, convert, check and identify."""
