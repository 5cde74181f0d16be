#!/bin/sh
# Turns ./unpacked, which holds a kernel's packages and busybox, into ./vmlinuz and ./initramfs.
# The initramfs mounts the root disk and the job's folder, and hands over to the job's init.sh.
set -eu
PATH=$PATH:/usr/sbin:/sbin
mv "$(find unpacked -type f -name 'vmlinuz*')" vmlinuz
mkdir -p unpacked/tree/bin unpacked/tree/dev unpacked/tree/modules unpacked/tree/root
cd unpacked
cp usr/bin/busybox tree/bin

# Loads a module after those that it depends on. One that has no file is built in.
add_module() {
    file=$(grep -E "/$(echo "$1" | sed 's/[-_]/[-_]/g')\.ko(\.xz)?$" modules) || return 0
    [ ! -e "tree/modules/$1" ] || return 0
    xz -dcf "$file" >"tree/modules/$1"
    for needed in $(modinfo -F depends "$file" | tr ,- ' _'); do add_module "$needed"; done
    echo "busybox insmod /modules/$1"
}
find . -name '*.ko*' >modules
{
    echo '#!/bin/busybox sh'
    for module in virtio_pci virtio_blk crc32c_generic ext4 virtiofs overlay; do
        add_module $module
    done
    cat <<'END'
set -e
busybox mount -t devtmpfs dev /dev
busybox mount -t ext4 /dev/vda /root
busybox mount -t virtiofs share0 /root/job
exec busybox switch_root /root /bin/bash /job/init.sh
END
} >tree/init
chmod +x tree/init
cd tree
find . | cpio --quiet -o -H newc -R 0:0 >../../initramfs
