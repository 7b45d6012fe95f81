"""The network sampler."""
