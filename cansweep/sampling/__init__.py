"""Training and measuring one point, by network or by Markov chain."""
