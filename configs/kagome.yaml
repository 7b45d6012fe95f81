# T_KT of the XY model on the kagome lattice. Sizes count unit cells.
name: kagome
model: {lattice: kagome}
sizes: [4, 6, 8, 12]
training: {learning_rate: 1e-2}
target_error: 1.6e-4
time_limit: 20min
