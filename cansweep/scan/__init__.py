"""A scan: its config, its folder, what to compute next, and what the folder says."""
