# A tenth of the sites are vacant. The error includes the scatter between disorder seeds.
name: diluted
model: {dilution: 0.1, disorder_seeds: 16}
sizes: [8, 12, 16]
betas: 1.37
training: {learning_rate: 1e-2}
time_limit: 20min
