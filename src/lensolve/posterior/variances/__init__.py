"""Each unknown's posterior variance and marginal distribution."""
