# shellcheck shell=bash
# Runs the profiler that the arguments name on a whole guest, and gives it work to sample.
# It leaves `folded`, and what the profiler had used by the end of each phase.
set -e

# With a second CPU, a thread's time would include the instructions of that CPU's turns.
echo 0 >/sys/devices/system/cpu/cpu1/online
echo 1 >/proc/sys/kernel/bpf_stats_enabled
mount -t tracefs tracefs /sys/kernel/tracing
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
group=/sys/fs/cgroup/profiler
mkdir $group
mkfifo /tmp/answers
exec 3<>/tmp/answers

note() {
    {
        echo "microseconds: $((${EPOCHREALTIME/./} - began))"
        sed 's/ /: /' $group/cpu.stat $group/memory.stat
        # BPF maps that it has mapped are in the kernel's memory already.
        awk '
            /bpf-map$/ { is_map = 1 }
            /^Rss:/ && !is_map { sum += $2 }
            /^Anonymous:/ && !is_map { sum -= $2 }
            /^VmFlags:/ { is_map = 0 }
            END { print "files:", sum }' "/proc/$profiler/smaps"
        cat "/proc/$profiler"/fdinfo/* | awk '
            /^prog_id/ { id = $2 }
            /^run_time_ns/ { times[id] = $2 }
            END { for (id in times) sum += times[id]; printf "run_time_ns: %.0f\n", sum }'
    } >"$1"
}

used() { awk '/^usage_usec/ { print $2 }' $group/cpu.stat; }

# Waits until the profiler has caught up, and so uses under a tenth of the CPU.
settle() {
    local before
    while before=$(used) && sleep 2 && (($(used) - before > 200000)); do :; done
}

# Has the workload $1 spin for $3 milliseconds, in a thread called $2.
work() {
    echo "$2 $3" >"/tmp/$1.requests"
    read -r -t 100 -u 3
}

begin() {
    mkfifo "/tmp/$1.requests"
    "${@:2}" <>"/tmp/$1.requests" >&3 &
    work "$1" "$1-new" 2000
}

/opt/sink /opt/native >folded &
sleep 1
began=${EPOCHREALTIME/./}
(echo 0 >$group/cgroup.procs && exec "$@") &
profiler=$!
settle
# By its first report, it has seen what was running before it.
sleep 10
settle
note started

begin plain /opt/native plain
begin signal /opt/native signal
begin deep /opt/native 100
begin python python3 /opt/work.py
begin jvm /usr/lib/jvm/java-21-*/bin/java -cp /opt Work
# The next report has the last of those samples.
sleep 10
settle
note met

for name in plain signal deep python jvm; do work $name $name 6000; done
note steady

for _ in {1..500}; do /bin/true; done
sleep 10
note churned

# This one is left out of the costs, since a profiler that stops short of the root would seem cheaper.
begin deeper /opt/native 500
settle
work deeper deeper 6000
sleep 13
