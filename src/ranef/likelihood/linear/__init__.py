"""Gaussian models, whose group effects integrate out exactly."""
