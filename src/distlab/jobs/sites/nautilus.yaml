# A shared research cluster in the style of Nautilus. Its rules change, so check the current ones.
version: 1
namespace: my-namespace
storage_class: rook-cephfs
limits: {gpus_per_node: 8}
bare_pod_limits: {gpus_per_node: 2, cpus_per_node: 16, memory_per_node: 32G, time: 6h}
max_limit_over_request: 1.2
