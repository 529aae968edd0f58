"""What a native model computes from draws: simulations, log likelihoods and Deterministics."""
