"""From a model's settings to its Hamiltonian, and from that to bonds on a torus."""
