# T_KT of the XY model on the honeycomb lattice. Sizes count unit cells.
name: honeycomb
model: {lattice: honeycomb}
sizes: [4, 6, 8, 12]
training: {learning_rate: 1e-2}
target_error: 1.1e-4
time_limit: 20min
