"""Cox models: the partial likelihood, with Gaussian group effects by Laplace's method."""
