# An easy-plane honeycomb ferromagnet, as DFT would give it. cansweep finds the sizes and temperatures.
name: magnet
model:
  name: xxz
  lattice: honeycomb
  unit: meV
  coupling: 2.0
  coupling_2: 0.2
  coupling_3: -0.1
  single_ion: 0.1
target_error: 0.3%
time_limit: 30min
