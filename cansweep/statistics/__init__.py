"""Blocks, the jackknife, tails and reweighted curves. Nothing here knows an observable by name."""
