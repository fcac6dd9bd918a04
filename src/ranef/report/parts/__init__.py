"""The parts of a full report. Each yields blocks: tables, plots, and sentences that read them."""
