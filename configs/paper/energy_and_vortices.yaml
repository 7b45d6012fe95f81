# The paper's Fig. 3 and both tables: energy and vortices at L=16.
# The supplement's CANs(2) is one component, and its CANs is 50.
name: paper energy and vortices
sizes: [16]
betas: {start: 0.2, stop: 2.0, count: 10}
network: {name: pixelcnn, channels: {compare: [1, 50]}}
figures: [estimators]
