# The descriptions in the config's JSON Schema. json_schema.py gives the format.

Config:
  name: Of the MLflow experiment. On a cluster it also identifies the scan.
  sizes: Unit cells along a side, as a list or a range. A pair is an L × M torus. Chosen automatically if there is a target_error.
  betas: Inverse temperatures, as a list or a range. Without these or temperatures, the transition is searched for.
  temperatures: In place of betas. In kelvin if model.unit is given.
  seed: Of every random stream. An independent repeat needs another one.
  model: The Hamiltonian and its lattice, or a model's name. A list in any numeric key scans it.
  sampler: A network, Markov chains, or with auto the networks that at most double the time. The anchored ones add the free energy to chains at any cost.
  estimator: Of the transition temperature. auto uses twisted and mirrored boundaries wherever they apply.
  tilt: Whether boundary points lie on tilted tori, where the model allows.
  network: The autoregressive network's architecture, or its name.
  training: How networks are trained. What is left out takes the network's own default.
  measurement: The precision of each point.
  resources: The devices, cores and memory of each trial.
  target_error: The total error to reach on each transition temperature, as a number or a percentage such as 0.3%.
  ising_target_error: Replaces target_error for an Ising transition.
  time_limit: For one run, in seconds or as in 10min or 1h 30min.
  figures: Those to draw into the scan's figures directory after the run.

Range, SizeRange:
  start: The first value.
  stop: The last value, which is included.
  count: The number of evenly spaced values. Give this or step.
  step: The spacing, which must land on stop. Give this or count.

ModelSection, RowConfig:
  name: xy, villain, generalised, ising, clock, villain_clock, phi4, heisenberg or xxz; or the name of a bond energy of your own.
  lattice: A built-in lattice, or a unit cell.
  boundary: periodic by default. With open, the helicity is undefined.
  unit: Of the couplings, anisotropies and field. With one, temperatures and results are in kelvin.
  coupling: J of the nearest neighbours, each bond once, and 1 by default. A positive one is ferromagnetic.
  coupling_[2-8]: J in the neighbour shell of that number.
  coupling_z: Jz of the nearest neighbours, by default their coupling.
  coupling_z_[2-8]: Jz in the neighbour shell of that number, by default its coupling.
  zz: The factor on Jz of every bond.
  anisotropy: The factor on J of the nearest bonds that are not along x. It is not a spin anisotropy.
  anisotropy_direction: On your own cell, the Cartesian direction of the nearest bonds that anisotropy does not scale.
  flux: Gauge flux quanta through each smallest plaquette, as a fraction up to 1/2.
  dilution: The fraction of vacant sites.
  disorder_seeds: The number of arrangements of vacancies to average, 16 by default.
  layers: The number of copies of the layer, each site bonded to the one above it.
  interlayer: The coupling between layers, by default the absolute value of coupling.
  delta: For generalised, the weight of cos d against cos qd.
  q: The number of states of a clock model, or the harmonic of generalised.
  quartic: For phi4, the strength λ of the on-site potential.
  kitaev: K in −K Sc Sc′ on the nearest bonds of a honeycomb or triangular lattice.
  gamma: Γ in −Γ (Sa Sb′ + Sb Sa′) on the nearest bonds of a honeycomb or triangular lattice.
  dmi: The Dzyaloshinskii-Moriya vector of the nearest bonds is dmi z × r, for a bond along the unit vector r.
  biquadratic: B in −B (Si·Sj)² on the nearest bonds.
  single_ion: The tensor A in S·A·S, as a mapping of its elements. A number is zz, and favours the plane if positive.
  single_ion[._]*: That element of A in S·A·S. An off-diagonal one is both elements of a symmetric pair.
  field: h in −h·S, by component. In tesla if there is a moment, and otherwise an energy.
  field[._]*: That component of h in −h·S.
  clock_anisotropy: The term −c Re (Sx + i Sy)ⁿ on each site.
  clock*order: n in −c Re (Sx + i Sy)ⁿ.
  clock*strength: c in −c Re (Sx + i Sy)ⁿ.
  spin: The length of the classical spins for which the energies were given.
  moment: In Bohr magnetons. It needs a unit, and puts field in tesla.
  dipolar: Whether to add the dipolar shape anisotropy. It needs a moment, and a cell in ångströms.
  bonds: The couplings of a unit cell, each bond once, in place of the shells.
  site_properties: Settings that replace the model's at single sites of the cell.
  exchange_file: A file of TB2J, VAMPIRE, UppASD or Spirit, in place of the lattice and the couplings.
  cutoff: The distance in ångströms up to which the exchange file's pairs are kept. Chosen automatically by default.
  dropped: What the model lacks of its exchange file. It is set when that file is read.
  relative_coupling_error: The independent uncertainty of each coupling, such as 5%, which gives each transition a coupling_error.
  file: The Python file that defines the bond energy called name. The service refuses it.
  parameters: The keyword arguments of a bond energy of your own.
  harmonics: The cosine series of a bond energy of your own. It is set when that function is run. The service refuses it.
  table: A CSV file or a list of mappings, with a series for each row. The other keys fill its empty cells.
  rows: The complete model of each row. It is set when the table is read.
  label: The row's name in all results.

CellConfig:
  vectors: The cell's two Cartesian lattice vectors.
  sites: Each site in fractions of the vectors. A third number is its height.

BondConfig:
  from: The index of the bond's first site, from 0.
  to: The index of its second site.
  cell: The offset of the cell that holds the second site.
  coupling: The isotropic J. A positive one is ferromagnetic.
  coupling_z: Replaces coupling for the spins' z components.
  tensor: A 3 × 3 matrix that is added to J, in −Si·J·Sj.
  dmi: D in −D·(Si × Sj).
  biquadratic: B in −B (Si·Sj)².

SiteConfig:
  site: The index of the site in the cell, from 0.
  spin: Replaces the model's spin at this site.
  moment: Replaces the model's moment at this site, in Bohr magnetons.
  single_ion: Replaces the model's whole single-ion tensor at this site. A number is zz.
  single_ion[._]*: That element of this site's single-ion tensor.

Dropped:
  cutoff: The distance up to which pairs were kept, in ångströms.
  chosen: Whether cansweep chose the cutoff.
  largest_beyond: The largest coupling beyond the cutoff, in meV.
  stiffness: The fraction of the stiffness due to the pairs beyond the cutoff.
  resolved_stiffness: The part of that fraction that noise cannot explain.
  scatter: The root mean square change of the couplings by symmetrisation, relative to their own.
  interlayer: The largest coupling to the next layer, in meV.
  anisotropy: Of the pairs beyond the cutoff in the ground state, in meV per site.
  "*_noise": The standard deviation of that quantity, from the scatter of equivalent bonds.
  changes_ground_state: Whether the pairs beyond the cutoff may change the ground state.
  largest_distance: Of the file's pairs, in ångströms.
  program: The program that wrote the file.
  conversion: How the program's conventions were converted.
  operation_count: The order of the group over which the terms were averaged.
  largest_change: Of a tensor's element by that average, in meV.
  displacement: The largest change of a bond's vector by that average, in ångströms.
  averaged_beyond: The distance beyond which equivalent bonds share one tensor, in ångströms.
  largest_averaged: The largest change of a tensor's element by that sharing, in meV.
  gap: The smallest anisotropy that was kept, in meV per site.
  second_order: The scale of the anisotropy that fluctuations select, in meV per site.
  frame: The spins' axes in those of the file, if they differ.
  by_bond: In earlier formats, the relative size of the tensors' parts that are not symmetric about z.
  dmi: In earlier formats, the relative size of the Dzyaloshinskii-Moriya terms.
  in_plane: In earlier formats, the in-plane anisotropy of the ground state, in meV per site.
  spiral: In earlier formats, the energy that a spiral would gain, in meV per site.
  spin_axis: In earlier formats, the spins' z axis in the file's axes.
  heights: In earlier formats, the sites' heights in ångströms.

NetworkConfig:
  name: The architecture. pixelcnn takes one square layer only.
  channels: Mixture components. From a list, the best is chosen at each point.
  width: Of the hidden layers.
  seen: For multiscale, the number of earlier sites that a site's conditional depends on.
  depth: For pixelcnn, the number of layers.
  kernel: For pixelcnn, the side of the convolution kernels.
  residual: For pixelcnn, whether the hidden layers are residual.
  dtype: For pixelcnn, the floating-point type.

Compare:
  compare: Channel counts, each of which makes a series of its own.

TrainingConfig:
  learning_rate: Each value is a trial at every point, for each of network.channels.
  steps: Optimiser steps of a trial.
  attempts: Of each sampler at a point. Each one trains twice as long as the one before.
  batch: Draws in a step.
  steps_per_draw: Steps whose batches are drawn together.
  relaxed_share: The fraction of draws that are swept before use. With 0 the gradient is the variational free energy's.
  optimizer: The optimisation algorithm.
  momentum: The optimiser's first-moment decay.
  schedule: How the learning rate decays.
  plateau_factor: The factor on the learning rate at each plateau.
  plateau_patience: The number of steps without a new best that make a plateau.
  annealing: Step t trains at beta (1 − annealing^t).
  clip: The largest gradient norm.
  tolerance: Training stops once the free energy per site moves by less than tolerance × 4/N in 100 steps.
  warm_start: Whether to begin from the nearest trained point.

MeasurementConfig:
  helicity_error: The largest error of the helicity at each point. The default follows the model's energy scale.

ResourcesConfig:
  device: auto uses GPUs if there are any when the run starts.
  cpus_per_trial: Cores for each trial.
  gpus_per_trial: A fraction lets trials share a GPU.
  max_trials: The most trials at once, by default all that fit.
  memory: For a trial's draws or chains, in bytes or as in 2GB.
