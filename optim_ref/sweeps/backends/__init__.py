"""The backends of `sweep`. Each one takes a `Job` and returns its runs' points."""
