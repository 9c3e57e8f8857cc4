#!/bin/sh
# Install the Debian 12 packages of the finished image.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(grep -v '^#' "$(dirname "$0")/packages.txt")
rm -rf /var/lib/apt/lists/*
rm -f /etc/munge/munge.key  # Debian makes one, and every copy of the image would share it
# A login shell, as in JupyterLab's terminal, resets PATH.
echo 'PATH=/opt/distlab/bin:$PATH' > /etc/profile.d/distlab.sh
