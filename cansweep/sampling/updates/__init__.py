"""Updates that preserve the Boltzmann distribution, each with the symmetry that it needs."""
