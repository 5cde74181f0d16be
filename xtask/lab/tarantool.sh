#!/bin/sh
# Builds Tarantool with a GC64 LuaJIT, as ./tarantool. Usage: tarantool.sh MACHINE
# The current folder holds Debian's source package, and MACHINE's libraries in ./root.
set -eu
root=$PWD/root
dpkg-source --no-check -x ./*.dsc source >/dev/null
cd source
find "$root" -type l -lname '/*' | while read -r link; do
    ln -snf "$root$(readlink "$link")" "$link"
done
if [ "$1" = aarch64 ]; then
    # fiber.top reads x86's cycle counter.
    sed -i 's/^#ifdef __CC_ARM$/#ifdef __aarch64__/' src/lib/core/fiber.h
    sed -i '280,282d' src/lua/fiber.c
    # This LuaJIT refuses a stack address, of 48 bits, as light userdata.
    sed -i '619,625c return lua_newthread(L);' src/lua/utils.h
    sed -i '620d' src/lua/utils.h
fi
cross=
if [ "$1" != "$(uname -m)" ]; then
    cross="-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=$1"
    cross="$cross -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-$1"
    export QEMU_LD_PREFIX="$root"
fi
# LuaJIT has flags of its own, and is optimized all the same.
# shellcheck disable=SC2086
cmake . -Wno-dev --log-level=ERROR $cross -DCMAKE_SYSROOT="$root" \
    -DCMAKE_C_COMPILER="$1-linux-gnu-gcc" -DCMAKE_CXX_COMPILER="$1-linux-gnu-g++" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE='-DNDEBUG -w' \
    -DCMAKE_CXX_FLAGS_RELEASE='-DNDEBUG -w' -DLUAJIT_ENABLE_GC64=ON -DENABLE_BACKTRACE=OFF \
    -DENABLE_BUNDLED_LIBCURL=OFF -DENABLE_BUNDLED_LIBYAML=OFF -DENABLE_BUNDLED_ZSTD=OFF >log
make -j"$(nproc)" tarantool >>log 2>&1 || { tail -n 30 log >&2; exit 1; }
cp src/tarantool ..
cd ..
rm -r source
