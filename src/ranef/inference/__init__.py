"""Tests, intervals and predictions from a design and its estimates."""
