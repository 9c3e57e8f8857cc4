#!/bin/sh
# Install distlab, Horovod and the data. /staged gets a copy of all that this adds, for a last stage.
. "$(dirname "$0")/settings.sh"
prefix=/staged/opt/distlab
pip install --no-deps --root /staged "$source" $(find /built -name 'horovod-*.whl')
# For those who start jupyter-lab themselves.
mkdir -p $prefix/etc/jupyter
cp -r "$source/src/distlab/server/jupyter/." $prefix/etc/jupyter/
install -m 755 "$source/container/entrypoint.sh" $prefix/bin/distlab-entrypoint
cp -a $prefix /opt/
pip check

# Where distlab/data/sources.py looks for it.
apt-get update
DISTLAB_DATA=$prefix/share/distlab distlab data fetch
rm -rf $prefix/share/distlab/packages /var/lib/apt/lists/*
cp -a $prefix/share /opt/distlab/
