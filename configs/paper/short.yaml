# The supplement's table on a small budget, with the annealing rescaled to match. Not a test of the paper.
name: paper table, short schedule
sizes: [16]
betas: [0.4, 0.6, 0.8, 1.0, 1.2]
network: {name: pixelcnn}
training: {steps: 1000, batch: 100, annealing: 0.98}
figures: [estimators]
