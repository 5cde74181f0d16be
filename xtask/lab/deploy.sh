# shellcheck shell=bash
# In a guest, in an unpacked tarball: runs the files in deploy while another user's program spins.
# No server answers, so the profiles stay in the spool.
# Usage: deploy.sh systemd|podman FOLDER, where the folder holds shapes and gets the results.
set -ex
folder=$2 server=http://127.0.0.1:1
# It keeps the kernel busy, so that some stacks surely have kernel frames.
calls='/usr/bin/dd if=/dev/zero of=/dev/null bs=1'
echo 2 >/proc/sys/kernel/perf_event_paranoid
install -D -m 711 "$folder/shapes" /usr/local/bin/shapes

await_profiles() {
    for _ in $(seq 300); do
        [ "$(find "$1/" -name '*.pb.gz' 2>/dev/null | wc -l)" -lt 3 ] || return 0
        sleep 1
    done
    return 1
}

with_systemd() {
    install unspool /usr/local/bin
    install -m 644 deploy/unspool-agent.service /etc/systemd/system
    echo "UNSPOOL_ARGS=--otlp $server" | install -D -m 600 /dev/stdin /etc/unspool/agent.env
    mkdir -p /etc/systemd/system/unspool-agent.service.d
    # Nothing of a usual boot is wanted.
    printf '%s\n' '[Unit]' DefaultDependencies=no Wants={shapes,calls}.service '[Service]' \
        StandardError=file:/agent.log >/etc/systemd/system/unspool-agent.service.d/lab.conf
    printf '%s\n' '[Unit]' DefaultDependencies=no '[Service]' User=nobody \
        'ExecStart=/usr/local/bin/shapes plain 600000' >/etc/systemd/system/shapes.service
    printf '%s\n' '[Unit]' DefaultDependencies=no '[Service]' "ExecStart=$calls" \
        >/etc/systemd/system/calls.service
    trap 'cat /agent.log' EXIT
    # It has to be process 1, so it gets a namespace.
    container=lab unshare --pid --fork --mount-proc /usr/lib/systemd/systemd \
        --log-target=kmsg --unit=unspool-agent.service &
    spool=/var/lib/private/unspool/spool
    await_profiles $spool
}

with_podman() {
    local podman=(podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none)
    "${podman[@]}" build --network none -f deploy/Containerfile -t unspool .
    mkdir /sys/fs/cgroup/shapes.service
    (echo 0 >/sys/fs/cgroup/shapes.service/cgroup.procs &&
        exec setpriv --reuid=nobody --regid=nogroup --clear-groups shapes plain 600000) &
    $calls &
    # Podman has neither namespaces nor nodes. Its seccomp profile refuses perf events, as CRI-O's
    # does, and only an annotation lifts it.
    local unconfined='annotations: {seccomp.security.alpha.kubernetes.io/pod: unconfined}'
    sed -e '1,/^---/d' -e s/spec.nodeName/metadata.name/ -e "s|http://.*|$server|" \
        -e "s|^\\( *\\)metadata:|&\\n\\1  $unconfined|" \
        deploy/daemonset.yaml >/tmp/daemonset.yaml
    # Elsewhere, since Podman would look for an image's source in ./unspool.
    env -C / "${podman[@]}" kube play --network host --log-driver k8s-file \
        --log-opt "path=$folder/agent.log" /tmp/daemonset.yaml
    spool=/var/lib/unspool-daemonset/spool
    await_profiles $spool
}

if [ "$1" = systemd ]; then with_systemd; else with_podman; fi
cp "$spool"/v1/*/*.pb.gz "$folder"
./unspool report "$folder"/*.pb.gz -o "$folder/all.folded"
./unspool report "$folder"/*.pb.gz --label service.name=shapes --label systemd.unit=shapes.service \
    -o "$folder/plain.folded"
