"""Run every workload from its job file, on several numbers of ranks, and compare the runs."""
