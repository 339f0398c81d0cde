"""Samples and Monte Carlo estimates, at any width."""
