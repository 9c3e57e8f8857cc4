"""Readers for a learner's own data. What is in doubt, they refuse by file and line."""
