"""The continuous autoregressive networks."""
