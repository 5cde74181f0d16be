# shellcheck shell=bash
# Samples the whole guest: while a CPU is offline, after it is back, and with the agent.

# Starts unspool with these arguments, and waits until it samples.
begin() {
    UNSPOOL_LOG=debug unspool "$@" 2>said &
    until grep -qs 'sampling has begun' said; do
        kill -0 $!
        sleep 0.2
    done
}

end() {
    kill -TERM $!
    wait $!
    rm said
}

for mode in plain big signal sleep; do cp shapes /tmp/$mode; done
echo 0 >/sys/devices/system/cpu/cpu1/online
begin record -a -o all.pb.gz
/tmp/plain plain 700
echo 1 >/sys/devices/system/cpu/cpu1/online
sleep 2
taskset -c 1 /tmp/big big 700
# The kernel's own threads write this out.
head -c 32M /dev/zero >/ballast
sync
end
for mode in plain big; do unspool report all.pb.gz --label thread=$mode -o $mode.folded; done
unspool report all.pb.gz -o all.folded

# The timers belong to the CPUs, so only the filter keeps a neighbour out of a command's profile.
/tmp/big big 60000 &
neighbour=$!
unspool record -o filtered.folded /tmp/plain plain 700
kill $neighbour
wait $neighbour || true

begin agent --report-interval 1s --dir profiles
# The agent's ring is small, and under emulation its first look at the machine takes seconds.
sleep 3
/tmp/signal signal 6000
end
unspool report profiles/*.pb.gz --label service.name=signal -o signal.folded

begin agent --off-cpu --report-interval 1s --dir waits
/tmp/sleep sleep 2000
end
unspool report waits/*.pb.gz -o waits.folded
