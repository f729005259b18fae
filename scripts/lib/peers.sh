# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets root and target_dir.
# The preloads that benchmarks compare.

libraries=$target_dir/bench

# The folder that cargo has unpacked a crate into.
source_of() {
    cargo metadata --locked --format-version 1 --manifest-path "$root/Cargo.toml" |
        grep -o "\"manifest_path\":\"[^\"]*/$1-[0-9][^\"/]*" | cut -d '"' -f 4
}

# build_peer LIBRARY COMPILER ARGUMENT...: Debian has no mimalloc 3 and no snmalloc, so their
# preloads are built from the sources in their crates, as their own release builds would be.
build_peer() {
    local library=$libraries/$1
    shift
    [[ $library -nt $root/Cargo.lock ]] && return
    say "building ${library##*/}"
    "$@" -O3 -DNDEBUG -fPIC -shared -fvisibility=hidden -ftls-model=initial-exec -fno-builtin-malloc \
        -pthread -o "$library"
}

# Those that need no peer's crate but mimalloc's.
build_workers() { cargo build --locked --release --package numapool-benches --no-default-features; }

build_own_preload() { install -D -- "$("$root/scripts/build-preload" | tail -n 1)" "$libraries/libnumapool.so"; }

# Leaves libnumapool.so, libmimalloc.so, libsnmalloc.so and libin_account.so in $libraries.
build_preloads() {
    local mimalloc snmalloc
    need_packages g++
    build_own_preload
    cc -O2 -fPIC -shared -I "$root/include" "$root/benches/programs/in_account.c" -o "$libraries/libin_account.so"
    mimalloc=$(source_of libmimalloc-sys)/mimalloc
    build_peer libmimalloc.so cc -DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT -DMI_DEBUG=0 \
        -I "$mimalloc/include" "$mimalloc/src/static.c"
    snmalloc=$(source_of snmalloc-sys)/upstream/src
    build_peer libsnmalloc.so c++ -std=c++20 -mcx16 -fno-exceptions -fno-rtti -fomit-frame-pointer \
        -DSNMALLOC_USE_WAIT_ON_ADDRESS=1 -DSNMALLOC_HAS_LINUX_FUTEX_H -DSNMALLOC_HAS_LINUX_RANDOM_H \
        -DSNMALLOC_PLATFORM_HAS_GETENTROPY '-DSNMALLOC_EXPORT=__attribute__((visibility("default")))' \
        -DMALLOC_USABLE_SIZE_QUALIFIER= -I "$snmalloc" "$snmalloc/snmalloc/override/malloc.cc"
}
