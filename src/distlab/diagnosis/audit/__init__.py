"""From what the audit saw on each rank to the faults of a run that ends without complaint."""
