#!/bin/sh
# Make /opt/distlab, with torch. docs/containers.md describes FLAVOUR, TORCH_INDEX and wheels/.
. "$(dirname "$0")/settings.sh"
case $FLAVOUR in
    cuda) index=https://pypi.org/simple ;;
    cpu | cu[0-9][0-9][0-9]) index=https://download.pytorch.org/whl/$FLAVOUR ;;
    *) echo "FLAVOUR must be cuda, cpu or a CUDA version such as cu126, not $FLAVOUR" >&2; exit 2 ;;
esac
python3 -m venv /opt/distlab
pip install --upgrade pip
# Only torch itself comes from its index, which holds few versions of the packages that torch needs.
set -- "$source"/wheels/torch-*+"$FLAVOUR"-*.whl
[ -e "$1" ] || set -- --index-url "${TORCH_INDEX:-$index}" torch
pip install --no-deps "$@"
pip install torch
