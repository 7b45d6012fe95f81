# T_KT on the square lattice to a stated error. cansweep finds the temperatures itself.
name: precise
sizes: [4, 6, 8, 12]
seed: 1
training: {learning_rate: 1e-2}
target_error: 1e-4
time_limit: 20min
