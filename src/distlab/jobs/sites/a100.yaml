# An example of a Slurm site with four A100s a node. Its names and limits are made up: use your own.
version: 1
partition: gpu
account: my-project
reservation: bootcamp
gpu_type: a100
modules: [miniforge, singularity]
limits: {nodes: 16, gpus_per_node: 4, cpus_per_node: 64, memory_per_node: 480G, time: 24h}
