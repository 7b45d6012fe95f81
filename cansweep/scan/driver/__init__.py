"""Carrying out the planner's tasks, and storing what they report."""
