# J_y is a tenth of J_x, so the tori are about the root of ten times as long as they are wide.
name: anisotropic
model: {anisotropy: 0.1}
sizes: [[13, 4], [19, 6], [25, 8], [38, 12]]
training: {learning_rate: 1e-2}
target_error: 6e-5
time_limit: 20min
