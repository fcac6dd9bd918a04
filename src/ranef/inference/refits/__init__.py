"""Answers that need refits: profiles, the bootstrap, tests of group terms, power."""
