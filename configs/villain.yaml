# T_KT of the Villain model on the square lattice.
name: villain
model: {name: villain}
sizes: [4, 6, 8, 12]
training: {learning_rate: 1e-2}
target_error: 2.6e-4
time_limit: 20min
