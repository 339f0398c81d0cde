"""Training by persistent Gibbs chains, for networks too wide for the exact loss."""
