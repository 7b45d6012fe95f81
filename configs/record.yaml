# T_KT on the square lattice to half the error of the best published Monte Carlo value.
name: record
sizes: [4, 5, 7, 10, 12, 17]  # from 5 on, these tilt to within a degree of the best angle
seed: 1
sampler: chain
target_error: 2.5e-5
time_limit: 1h
