"""The compiled loops of a Gibbs sweep. Importing them loads numba, so it waits until first use."""
