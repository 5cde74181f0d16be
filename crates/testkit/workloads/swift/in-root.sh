#!/bin/bash
# Usage: in-root.sh ROOT COMMAND...
# Runs one of Swift's tools in the root that holds them. It sees only the current folder.
set -eu
if [ "$1" != --inside ]; then
    exec unshare --map-root-user --mount bash "$0" --inside "$@"
fi
root=$2
shift 2
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
mount --bind . "$root/mnt"
export HOME=/tmp TMPDIR=/tmp XDG_CACHE_HOME=/tmp/cache
unshare=$(command -v unshare)
PATH=/usr/libexec/swift/bin:/usr/bin exec "$unshare" --root="$root" --wd=/mnt "$@"
