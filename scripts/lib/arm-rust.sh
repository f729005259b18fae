# shellcheck shell=bash
# Has cargo build for aarch64. Source arm-tools.sh first.

arm_target=aarch64-unknown-linux-gnu

# build_arm_sysroot DIR VERSION: compiles the standard library, for a toolchain that has none for Arm.
build_arm_sysroot() {
    local work=$1.work libraries=$1.work/sysroot/lib/rustlib/$arm_target/lib source
    source=$(rustc --print sysroot)
    if [[ ! -d $source/lib/rustlib/src ]]; then
        have micromamba || die "Rust has no standard library for Arm; run: rustup target add $arm_target"
        source=$work/source
        need_conda "$source" --no-deps "rust-src=$2"
    fi
    say "building Rust's standard library for Arm under $1"
    # The flags of Rust's own release. Without the metadata, its crates' symbols could clash with ours.
    CARGO_ENCODED_RUSTFLAGS=$'-Zforce-unstable-if-unmarked\x1f-Cembed-bitcode=yes\x1f-Cforce-frame-pointers=yes' \
        RUSTC_BOOTSTRAP=1 __CARGO_DEFAULT_LIB_METADATA=sysroot \
        cargo build --locked --release --features backtrace --target-dir "$work/target" \
        --manifest-path "$source/lib/rustlib/src/rust/library/sysroot/Cargo.toml"
    mkdir -p -- "$libraries"
    cp -- "$work/target/$arm_target"/release/deps/*.{rlib,rmeta} "$libraries"
    mv -- "$work/sysroot" "$1"
    rm -rf -- "$work"
}

use_arm_rust() {
    have cargo || die "cargo is missing; install Rust 1.95 or later with rustup"
    need_packages gcc libc6-dev pkg-config g++-aarch64-linux-gnu
    has_arm_root || with_arm_apt unpack_arm_root
    export CARGO_BUILD_TARGET=$arm_target CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++
    # libhwloc is Debian's.
    export PKG_CONFIG_SYSROOT_DIR=${arm_root:?} PKG_CONFIG_LIBDIR=$arm_root/usr/lib/aarch64-linux-gnu/pkgconfig
    [[ ! -d $(rustc --print target-libdir --target "$arm_target") ]] || return 0
    local version sysroot
    version=$(rustc --version | cut -d ' ' -f 2)
    sysroot=${arm_cache:?}/rust-$version
    [[ -d $sysroot ]] || build_arm_sysroot "$sysroot" "$version"
    export CARGO_ENCODED_RUSTFLAGS=--sysroot=$sysroot
}
