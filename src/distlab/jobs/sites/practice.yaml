# The cluster that `distlab slurm up` starts.
version: 1
partition: practice
runtime: none  # its jobs run in the environment that you submit from
limits: {nodes: 2, gpus_per_node: 2, cpus_per_node: 4, memory_per_node: 8G, time: 12h}
