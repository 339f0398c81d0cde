"""Exact inference: a planner, and a module for each route that it can choose."""
