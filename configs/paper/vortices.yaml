# Spin configurations with their vortices, on both sides of the transition.
name: paper vortices
sizes: [16]
betas: [0.6, 0.9, 1.1, 1.5]
network: {name: pixelcnn}
figures: [spins]
