"""The data, the forward map and the bounds, and the Hessian that they give with a prior."""
