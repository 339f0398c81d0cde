"""Training without Pyro: data, parameterizations, objectives, regularisation and stopping."""
