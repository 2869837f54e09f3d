# shellcheck shell=bash
# Sourced by install, run and lint: moves to the repository's root and puts the pinned tools first.
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
cache=$(realpath -m "${LEASEHOLD_COMPAT_CACHE:-target/compat}")
export PATH="$cache/python/bin:$cache/conda/bin:$cache/node/node_modules/.bin:$PATH"
PATH="$cache/daemons/usr/bin:$cache/daemons/usr/sbin:$PATH"
# Last, because it has programs under Redis's names too.
PATH+=":$cache/valkey/bin"
export NODE_PATH="$cache/node/node_modules"
