#!/bin/sh
# Leave Horovod's wheel in /built. One in wheels/ saves compiling, if it was built for this torch.
. "$(dirname "$0")/settings.sh"
unset PIP_BUILD_CONSTRAINT  # Horovod is built with no isolation, and pip refuses it then
tools="cmake libopenmpi-dev make"
apt-get update
apt-get install -y --no-install-recommends $tools
mkdir -p /built
find "$source/wheels" -name 'horovod-*.whl' -exec cp {} /built \;
python -P "$source/src/distlab/machine/horovod_build.py" /built || {
    tail -n 40 /built/build.log
    # Horovod is written for x86-64. Elsewhere the other labs are still worth having.
    [ "$(uname -m)" != x86_64 ]
}
# /built may now hold wheels for other builds of torch too.
PYTHONPATH="$source/src/distlab/machine" python -c 'import horovod_build as it; print(it.current_target().version)' > /built/version
find /built -name 'horovod-*.whl' ! -name "horovod-$(cat /built/version)-*" -delete
apt-get purge -y --autoremove $tools
rm -rf /var/lib/apt/lists/*
