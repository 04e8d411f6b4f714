"""Live figures: JSON descriptions of algorithms, and the scripts that run them in a browser."""
