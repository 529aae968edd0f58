"""Sequential Monte Carlo: the path from the prior to the posterior, and a fit along it."""
