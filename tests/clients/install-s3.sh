#!/bin/sh
# Installs SeaweedFS, an S3 server, under $AMBIT_TEST_CACHE/seaweedfs, unless it is already there.
set -eu

home=${AMBIT_TEST_CACHE:-$HOME/.cache/ambit-tests}/seaweedfs
"$home/bin/weed" version >/dev/null 2>&1 && exit

rm -rf "$home"
micromamba create --quiet --yes --prefix "$home" -c conda-forge seaweedfs=4.18
