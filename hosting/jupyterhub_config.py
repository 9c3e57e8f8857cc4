"""A JupyterHub that gives each learner a container of the image, and a volume for their work.

Run it on the Docker host, with `jupyterhub -f jupyterhub_config.py`. docs/hosting.md has the rest.
"""

from collections import Counter

from docker.types import DeviceRequest
from dockerspawner import DockerSpawner

# The GPUs to hand out, by nvidia-smi's numbers or UUIDs, such as [0, 1, 2, 3].
GPUS = []
GPUS_PER_LEARNER = 1

if GPUS and not 1 <= GPUS_PER_LEARNER <= len(GPUS):
    # The hub would log an ordinary exception, and start without this file.
    raise SystemExit(f"GPUS_PER_LEARNER must be from 1 to {len(GPUS)}, the number of GPUS.")

gpus_in_use = {}  # by container


def give_gpus(spawner: DockerSpawner) -> None:
    """Give a starting container the GPUs that the fewest others have."""
    release_gpus(spawner)
    learners = Counter(gpu for gpus in gpus_in_use.values() for gpu in gpus)
    chosen = sorted(GPUS, key=lambda gpu: learners[gpu])[:GPUS_PER_LEARNER]
    gpus_in_use[spawner.object_name] = chosen
    request = DeviceRequest(device_ids=[str(gpu) for gpu in chosen], capabilities=[["gpu"]])
    spawner.extra_host_config = spawner.extra_host_config | {"device_requests": [request]}


def release_gpus(spawner: DockerSpawner) -> None:
    gpus_in_use.pop(spawner.object_name, None)


c = get_config()  # noqa: F821

c.JupyterHub.spawner_class = "docker"
c.DockerSpawner.image = "distlab"
c.DockerSpawner.pull_policy = "never"
c.DockerSpawner.remove = True
c.DockerSpawner.volumes = {"distlab-{username}": "/workspace"}
c.DockerSpawner.extra_host_config = {"shm_size": "1g"}
c.Spawner.cpu_limit = 2
c.Spawner.mem_limit = "4G"
c.Spawner.http_timeout = 120  # a whole class may start at once
c.Spawner.environment = {"DISTLAB_NO_SOLUTIONS": "1"}
if GPUS:
    c.Spawner.pre_spawn_hook = give_gpus
    c.Spawner.post_stop_hook = release_gpus

# Containers call the hub back at the host's address on Docker's default bridge.
c.JupyterHub.hub_ip = "172.17.0.1"

# Learners sign in with their accounts on this machine. List them here.
c.Authenticator.allowed_users = set()
