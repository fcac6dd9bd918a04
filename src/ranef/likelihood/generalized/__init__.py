"""All other families: the Laplace approximation and adaptive quadrature."""
