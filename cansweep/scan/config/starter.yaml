# A first scan: cansweep run scan.yaml --out scans/first
# Only `sizes` is required. `cansweep check scan.yaml` validates your changes.
name: xy-square
sizes: [4, 6, 8, 12]
# Or `temperatures:`. Leave both out and cansweep searches for the transition.
betas: [1.0, 1.1]
seed: 1
model: {name: xy, lattice: square}
# This trains a network at every point. Without it, networks at most double the scan's time.
training: {learning_rate: [3e-3, 1e-2]}
# measurement: {helicity_error: 1e-3}  # at each point; by default 0.001 times the coupling
# target_error: 1e-4                   # on T_KT: keep going until it is reached
# time_limit: 10min
