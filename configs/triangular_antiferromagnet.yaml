# The chiral transition of the triangular antiferromagnet. Its KT point is too close for these sizes.
name: triangular antiferromagnet
model: {lattice: triangular, coupling: -1}
sizes: [12, 18, 24, 36, 48, 72]
measurement: {helicity_error: 8e-3}
ising_target_error: 5e-4
time_limit: 45min
