# The paper's timing study: seconds per training step against size and temperature.
name: paper cost
sizes: [4, 8, 16, 32]
betas: [0.6, 0.9, 1.12, 1.5]
network: {name: pixelcnn}
figures: [cost]
