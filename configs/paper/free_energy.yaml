# The paper's Fig. 2 and the supplement's Fig. 1: free energy at three sizes.
name: paper free energy
sizes: [4, 8, 16]
betas: {start: 0.2, stop: 2.0, count: 10}
network: {name: pixelcnn}
figures: [free_energy]
