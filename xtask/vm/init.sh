#!/bin/bash
# A guest's first process: it runs /job/script, and leaves its output and status in /job.
export PATH=/usr/local/bin:/usr/bin:/usr/sbin HOME=/root LANG=C.UTF-8 UNSPOOL_BUILDER=/job/builds

prepare() {
    set -e
    busybox mount -t proc proc /proc
    busybox mount -t sysfs sys /sys
    busybox mount -t devtmpfs dev /dev
    busybox mkdir /dev/pts /dev/shm
    busybox mount -t devpts devpts /dev/pts
    busybox mount -t tmpfs shm /dev/shm
    busybox mount -t cgroup2 cgroup /sys/fs/cgroup
    # New cgroups get their perf_event controller only once some other has been enabled.
    echo +pids 2>/dev/null >/sys/fs/cgroup/cgroup.subtree_control || true
    busybox ln -s /proc/self/fd /dev/fd
    busybox ln -s fd/0 /dev/stdin
    busybox ln -s fd/1 /dev/stdout
    busybox ln -s fd/2 /dev/stderr
    busybox ip link set lo up || echo "this kernel has no loopback network"
    local share=0
    while IFS= read -r -d '' folder; do
        busybox mkdir -p "$folder"
        busybox mount -t virtiofs share$((++share)) "$folder"
    done </job/shares
    busybox cp -R /job/files/. /
}

(prepare)
prepared=$?
if [ $prepared = 0 ]; then
    bash /job/script </dev/null >>/job/stdout 2>>/job/stderr
    status=$?
    busybox sync
    echo $status >/job/status
fi
busybox poweroff -nf
