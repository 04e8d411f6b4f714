"""Comparisons of each rule with a third-party implementation. `make record` runs the libraries."""
