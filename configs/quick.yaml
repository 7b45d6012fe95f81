# A first estimate of T_KT on the square lattice.
name: quick
sizes: [4, 6, 8, 12]
betas: [1.0, 1.1]
seed: 1
model: {name: xy, lattice: square}
training: {learning_rate: [3e-3, 1e-2]}
target_error: 3e-4
