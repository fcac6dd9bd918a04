"""Results in words: notes and the summary."""
