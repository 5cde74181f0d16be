#!/bin/bash
# Usage: heap.sh UNSPOOL COMMAND...
# Starts the census workload by COMMAND, and checks `heap --list` against what it recorded, in the
# live process and in its core.
set -euo pipefail
unspool=$1
shift

check() {
    "$unspool" heap --list "$1" 2>errors >listed
    missed=$(grep -cvxFf listed live || true)
    stale=$(cut -d' ' -f1 listed | grep -cxFf freed || true)
    extra=$(grep -cvxFf live listed || true)
    if grep warning errors >&2 || ((missed > 0 || stale > 0 || extra > 20)); then
        echo "$1: $missed missed, $stale freed but listed, $extra unknown" >&2
        exit 1
    fi
}

rm -f core*
ulimit -c unlimited
coproc { exec "$@"; }
pid=$!
trap 'kill -KILL $pid 2>/dev/null || true' EXIT
read -r -u "${COPROC[0]}"
while grep -q '^State:.R' /proc/$pid/task/*/status; do sleep 0.1; done
check $pid
kill -ABRT $pid
wait $pid 2>/dev/null || true
trap - EXIT
check core*
rm core*
echo "$(wc -l <live) blocks in use and $(wc -l <freed) freed, all exact"
