"""Curves, hazards and diagnostics for times to an event."""
