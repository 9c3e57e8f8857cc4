"""A comparison inside a rank: record the steps of N ranks, and replay them in one process."""
