"""Draw from a model's exact posterior."""
