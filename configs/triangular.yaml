# T_KT of the XY model on the triangular lattice. Sizes count unit cells.
name: triangular
model: {lattice: triangular}
sizes: [4, 6, 8, 12]
training: {learning_rate: 1e-2}
target_error: 2.9e-4
time_limit: 20min
