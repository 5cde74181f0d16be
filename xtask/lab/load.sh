# shellcheck shell=bash
# Heavy sampling of work that takes many kernel locks, for lockdep to watch.
churn() {
    for _ in $(seq 20); do
        ./shapes exec 20 &
        ./shapes signal 20 &
        dd if=/dev/zero of=/tmp/churn bs=1M count=4 status=none &
        find /proc/self/ /sys/kernel -type f 2>/dev/null | sort >/dev/null
        wait
    done
}
export -f churn
unspool record --backend bpf -F 999 -o churn.folded -- bash -c churn

# lockdep turns itself off at its first complaint, and when its own tables are full.
grep -E '^ *debug_locks: +1$' /proc/lockdep_stats
