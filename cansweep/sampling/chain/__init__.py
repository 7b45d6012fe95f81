"""The Markov chain sampler."""
