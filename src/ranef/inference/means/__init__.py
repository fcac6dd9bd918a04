"""Marginal means, contrasts, slopes and hypotheses, for fits and posteriors alike."""
