"""The objects that users hold, and their files."""
