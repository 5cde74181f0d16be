#!/bin/bash
# Usage: heap-redis.sh UNSPOOL FOLDER
# Fills the Redis whose programs are in FOLDER, and checks `heap` against its `used_memory` and
# against the kernel's count of its anonymous memory.
set -euo pipefail
unspool=$1 programs=$2

"$programs/redis-server" --port 0 --unixsocket socket --save '' --enable-debug-command yes >log &
pid=$!
trap 'kill -KILL $pid' EXIT
ask() { "$programs/redis-cli" -s socket "$@"; }
until ask ping >/dev/null 2>&1; do kill -0 $pid && sleep 0.1; done
ask debug populate 400000 key 200 >/dev/null
ask eval "for i = 1, 30000 do
    redis.call('hset', 'hash' .. i % 100, i, string.rep('x', 100))
    redis.call('zadd', 'set', i, 'member' .. i)
end" 0 >/dev/null

own=$(ask info memory | tr -d '\r' | awk -F: '$1 == "used_memory" { print $2 }')
anonymous=$(awk '$1 == "Anonymous:" { print $2 }' /proc/$pid/smaps_rollup)
"$unspool" heap --json $pid | python3 -c '
import json, sys
heap, own, anonymous = json.load(sys.stdin), int(sys.argv[1]), int(sys.argv[2]) * 1024
found = next(it["in_use"]["bytes"] for it in heap["allocators"] if it["name"] == "jemalloc")
share = (heap["resident"]["arenas"] + heap["resident"]["mmapped"]) / anonymous
print(f"{found} bytes in use where Redis counts {own}; {share:.1%} of its anonymous memory")
sys.exit(bool(heap["problems"]) or abs(found - own) > own / 100 or share < 0.9)
' "$own" "$anonymous"
