# shellcheck shell=bash
# Heavy sampling of work that takes many kernel locks, for lockdep to watch.
churn() {
    for _ in $(seq 6); do
        ./shapes exec 20 &
        ./shapes signal 20 &
        dd if=/dev/zero of=/tmp/churn bs=1M count=4 status=none &
        find /proc/self/ /sys/kernel -type f 2>/dev/null | sort >/dev/null
        wait
    done
}
export -f churn
unspool record --backend bpf --wall -o churn.folded -- bash -c churn
# Events in the scheduler and on the path of a page fault, and allocations.
unspool record --backend bpf --off-cpu --min-block 1ms --alloc -o churn.folded -c 1 \
    -e page-faults,context-switches,cpu-migrations,sched:sched_switch,sched:sched_wakeup \
    -e exceptions:page_fault_user,exceptions:page_fault_kernel,kmem:mm_page_alloc -- bash -c churn

# The whole machine, kernel threads and interrupts included.
UNSPOOL_LOG=debug unspool record --backend bpf --wall --all -o all.folded 2>all.log &
recorder=$!
until grep -q 'sampling has begun' all.log; do kill -0 $recorder; sleep 1; done
(churn)
kill $recorder
wait $recorder

# lockdep turns itself off at its first complaint, and when its own tables are full.
grep -E '^ *debug_locks: +1$' /proc/lockdep_stats
