#!/bin/sh
# Install the packages that requirements.py has listed.
. "$(dirname "$0")/settings.sh"
pip install --requirement "$source/requirements.txt"
