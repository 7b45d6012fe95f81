"""Timings and calibration studies.

Run them from the repository root, as docs/performance.md shows.
"""
