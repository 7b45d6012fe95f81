# A phase diagram: whole vortices unbind at large delta, and half vortices at small delta.
name: generalised
model: {name: generalised, delta: [0.1, 0.6, 0.9]}
sizes: [8, 12, 16]
measurement: {helicity_error: 3e-3}
time_limit: 20min
