# Both transitions of the fully frustrated XY model: the chirality's, and the KT one just below it.
name: frustrated
model: {flux: 1/2}
sizes: [16, 24, 32, 48, 64, 96]
measurement: {helicity_error: 4e-3}
target_error: 1.5e-3
ising_target_error: 3e-4
time_limit: 45min
