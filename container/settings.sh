# Read by every step of an image's build. The Dockerfile and the Singularity file run the same steps,
# from a copy of the repository. Each is a file of its own, so that a change rebuilds only what follows.
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export PATH="/opt/distlab/bin:$PATH" PIP_CONSTRAINT="$source/constraints.txt"
[ ! -f "$source/container/$FLAVOUR.txt" ] || PIP_CONSTRAINT="$PIP_CONSTRAINT $source/container/$FLAVOUR.txt"
export PIP_BUILD_CONSTRAINT="$PIP_CONSTRAINT"
for bundle in /secret-ca.crt "$source/wheels/ca.crt"; do
    [ ! -s "$bundle" ] || export PIP_CERT="$bundle"
done
