# The paper's Fig. 4: helicity at L=16 for several channel counts.
name: paper helicity
sizes: [16]
betas: {start: 0.6, stop: 1.5, count: 10}
network: {name: pixelcnn, channels: {compare: [1, 10, 25, 50]}}
figures: [channels]
