"""From the steps of N ranks, and of one process on their joined batches, to a verdict."""
