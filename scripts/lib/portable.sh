# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets root and target_dir
# Builds programs that run on older systems than this one. Source common.sh and packages.sh first.

# Those of RHEL 8: its glibc, and the newest symbol version in its libgcc_s.
oldest_glibc=2.28
oldest_libgcc=7.0.0

# The processor to build for. `cross` is the prefix of its tools, if it is not this machine's.
machine=${CARGO_BUILD_TARGET:-$(uname -m)}
machine=${machine%%-*}
cross=
[[ $machine == "$(uname -m)" ]] || cross=$machine-linux-gnu-
portable_dir=$target_dir/portable${cross:+-$machine}

# Sets `sysroot` to a root directory with the oldest glibc, and `old_cc` to a compiler for it.
need_sysroot() {
    local tools=$portable_dir/tools
    case $machine in
    x86_64) need_conda "$tools" "sysroot_linux-64=$oldest_glibc" "libgcc-ng=${oldest_libgcc%%.*}" ;;
    aarch64) need_conda "$tools" "sysroot_linux-aarch64=$oldest_glibc" libgcc-devel_linux-aarch64 ;;
    *) die "there is no old glibc for $machine, only for x86_64 and aarch64" ;;
    esac
    sysroot=$tools/$machine-conda-linux-gnu/sysroot
    old_cc=$tools/cc
    # The compiler's own libgcc_s may need a newer glibc.
    find "$tools/lib" -name libgcc_s.so.1 -exec cp -t "$sysroot/lib64" {} +
    # -B and -L: gcc looks in this machine's directories too, whatever the sysroot.
    printf '#!/usr/bin/env bash\nexec %s --sysroot=%q -B%q -L%q -L%q "$@"\n' \
        "${cross}gcc" "$sysroot" "$sysroot/usr/lib64" "$sysroot/usr/lib64" "$sysroot/lib64" >"$old_cc"
    chmod +x -- "$old_cc"
}

# Has pkg-config offer packaging/hwloc-loader.c in place of libhwloc.
use_hwloc_loader() {
    local source=$root/packaging/hwloc-loader.c directory
    # Cargo would not notice a change in the archive, but does notice another path.
    directory=$portable_dir/hwloc-$(cksum <"$source" | cut -d ' ' -f 1)
    mkdir -p -- "$directory"
    "$old_cc" -O2 -fPIC -Wall -c -o "$directory/loader.o" "$source"
    "${cross}ar" rcs "$directory/libhwloc.a" "$directory/loader.o"
    # shellcheck disable=SC2016 # pkg-config expands it
    printf '%s\n' 'Name: hwloc' 'Description: Loads hwloc' 'Version: 2.2.0' 'Libs: -L${pcfiledir} -lhwloc' >"$directory/hwloc.pc"
    export PKG_CONFIG_PATH=$directory PKG_CONFIG_ALLOW_CROSS=1
}

# run_built PROGRAM ARGUMENT...: under emulation if need be.
run_built() { if [[ $cross ]]; then "qemu-$machine" -L "$sysroot" -E LD_LIBRARY_PATH="$sysroot/lib64" "$@"; else "$@"; fi; }

# From here on, cargo builds for the oldest glibc, and leaves its products under `built`.
build_for_old_systems() {
    have cargo || die "cargo is missing; install Rust 1.95 or later with rustup"
    need_packages gcc libc6-dev binutils pkg-config
    [[ -z $cross ]] || need_packages "gcc-${machine/_/-}-linux-gnu" qemu-user
    need_sysroot
    use_hwloc_loader
    export CARGO_TARGET_DIR=$portable_dir CARGO_BUILD_TARGET=$machine-unknown-linux-gnu
    export "CARGO_TARGET_${machine^^}_UNKNOWN_LINUX_GNU_LINKER=$old_cc"
    # shellcheck disable=SC2034 # for the caller
    built=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET
}

# check_portable FILE: a program or shared library needs nothing that an old system lacks.
check_portable() {
    local needs name version newest
    needs=$(LC_ALL=C readelf --wide --dynamic --dyn-syms --version-info -- "$1") || die "cannot read $1"
    [[ $needs == *'Name: GLIBC_'* ]] || die "$1 names no version of glibc"
    # The linker lets a library want a function that the old glibc lacks, and gives it no version.
    name=$(awk '$5 == "GLOBAL" && $7 == "UND" && $8 !~ /@/ { print $8 }' <<<"$needs")
    [[ -z $name ]] || die "$1 needs what glibc $oldest_glibc lacks: $name"
    while read -r name; do
        [[ $name =~ ^(ld-linux-.*|lib(c|dl|gcc_s|m|pthread|rt|util))\.so\. ]] || die "$1 needs $name, which a system may lack"
    done < <(sed -nE 's/.*\((NEEDED|RPATH|RUNPATH)\).*\[(.*)\]/\2/p' <<<"$needs")
    while read -r version; do
        case $version in
        GLIBC_[0-9]*) newest=GLIBC_$oldest_glibc ;;
        GCC_*) newest=GCC_$oldest_libgcc ;;
        *) die "$1 needs $version, which an old system may lack" ;;
        esac
        printf '%s\n' "$version" "$newest" | sort --version-sort --check=quiet || die "$1 needs $version, which is newer than $newest"
    done < <(sed -nE '/^Version needs/,$s/.* Name: ([^ ]+) .*/\1/p' <<<"$needs")
}
