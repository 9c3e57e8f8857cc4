# Any Kubernetes cluster. Copy this file, and fill in what your site's guide says.
version: 1
# namespace: my-team
# storage_class: nfs    # `kubectl get storageclass`; several nodes need one with ReadWriteMany
gpu_resource: nvidia.com/gpu
# gpu_type: NVIDIA-A10  # a value of the node label below
# gpu_label: nvidia.com/gpu.product
# node_selector: {pool: training}
# tolerations: [{key: pool, value: training}]
# limits: {nodes: 8, gpus_per_node: 4}
