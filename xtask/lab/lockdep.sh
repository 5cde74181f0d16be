#!/bin/sh
# Builds a small x86-64 kernel with lockdep. Usage: lockdep.sh SOURCE_TARBALL CONFIG IMAGE
# It works in the current folder, and carries on from where an earlier run stopped.
set -eu
if [ ! -e unpacked ]; then
    tar -xf "$1" --strip-components=1 --exclude='*/drivers/gpu/drm/amd/include' \
        --exclude='*/Documentation/devicetree' --exclude='*/arch/*/boot/dts'
    touch unpacked
fi
export ARCH=x86_64 CROSS_COMPILE=x86_64-linux-gnu-
make -s tinyconfig >/dev/null
cat "$2" >>.config
make -s olddefconfig 2>/dev/null
if grep '^CONFIG_' "$2" | grep -vxFf .config; then
    echo "these options did not take" >&2
    exit 1
fi
make -s -j"$(nproc)" bzImage
cp arch/x86/boot/bzImage "$3"
