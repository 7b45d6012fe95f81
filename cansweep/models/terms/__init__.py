"""The interactions of a Hamiltonian, one class each."""
