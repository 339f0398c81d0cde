"""Adapters to pgmpy and Pyro."""
