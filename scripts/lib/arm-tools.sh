# shellcheck shell=bash
# Fetches what Arm guests run: Debian's arm64 programs and kernels. Nothing of them is installed,
# and dpkg learns of no other architecture. Source packages.sh first.

arm_cache=${target_dir:?}/numa-guest/arm64
arm_root=$arm_cache/root

# with_arm_apt COMMAND...: for the command, apt sees this host's sources as an empty arm64 system would.
with_arm_apt() {
    local state=$arm_cache/apt
    have apt-get || die "Arm guests are made of Debian's packages, so they need apt-get"
    mkdir -p -- "$state"/{lists,cache/archives}/partial
    cat >"$state/apt.conf" <<TEXT
APT { Architecture "arm64"; Architectures { "arm64"; }; Sandbox::User "$(id -un)"; };
Dir { State::Lists "$state/lists"; State::Status "/dev/null"; Cache "$state/cache"; };
TEXT
    local -x APT_CONFIG=$state/apt.conf
    if [[ -z ${arm_lists_updated:-} ]]; then
        apt-get -qq update >&2 || say "apt-get update failed for arm64; going on with the lists at hand"
        arm_lists_updated=1
    fi
    "$@"
}

# What the guests' programs are linked against, and what the tests run there.
arm_packages=(
    busybox-static libhwloc-dev libudev-dev
    bash bsdutils coreutils dash findutils g++ git grep numactl pkgconf python3 redis-tools sed sqlite3 strace util-linux
)

unpack_arm_root() {
    local download=$arm_cache/download packages directory
    say "unpacking Debian's arm64 packages under $arm_root"
    mapfile -t packages < <(LC_ALL=C apt-get --simulate --no-install-recommends install "${arm_packages[@]}" |
        awk '$1 == "Inst" && $2 !~ /perl|^lib[a-z]+san[0-9]|^usr/ { print $2 }')
    ((${#packages[@]})) || die "apt cannot find these for arm64: ${arm_packages[*]}"
    unpack_packages "$download" "${packages[@]}"
    # As in the guests, these are links into /usr.
    for directory in bin sbin lib; do
        [[ -d $download/$directory ]] || continue
        cp -alT -- "$download/$directory" "$download/usr/$directory"
        rm -r -- "${download:?}/$directory"
        ln -s "usr/$directory" "$download/$directory"
    done
    # The packages' scripts, which do not run, would make these.
    ln -s gcc "$download/usr/bin/cc"
    ln -s g++ "$download/usr/bin/c++"
    # A guest holds its files in memory.
    rm -rf -- "$download"/usr/share/{doc,info,locale,man} "$download"/usr/lib/*/gconv "$download"/usr/{lib/gcc/*/*/lto1,bin/*lto-dump*}
    # The cross-linker reads this script too, and would take its paths for the host's.
    sed -i -E 's|(/usr)?/lib/(aarch64-linux-gnu/)?||g' -- "$download/usr/lib/aarch64-linux-gnu/libc.so"
    # Links must lead to the same file on the host and in a guest.
    find "$download" -type l -lname '/*' -exec sh -c 'ln -sfnr -- "$0$(readlink -- "$1")" "$1"' "$download" {} ';'
    echo "${arm_packages[*]}" >"$download/packages"
    rm -rf -- "$arm_root"
    mv -- "$download" "$arm_root"
}

has_arm_root() { [[ $(cat -- "$arm_root/packages" 2>/dev/null) == "${arm_packages[*]}" ]]; }

# build_64k_kernel IMAGE: Debian has no such kernel, so this builds a small one from Debian's source.
build_64k_kernel() {
    local download=$arm_cache/download tree=$arm_cache/linux settings=${root:?}/scripts/lib/arm-64k.config
    need_packages bc bison flex gcc gcc-aarch64-linux-gnu libc6-dev make xz-utils
    say "building a kernel with 64 KiB pages under $tree, which takes about 20 minutes of one core"
    if [[ ! -d $tree ]]; then
        with_arm_apt unpack_packages "$download" linux-source-6.12
        tar -xf "$download/usr/src/linux-source-6.12.tar.xz" -C "$download"
        mv -- "$download/linux-source-6.12" "$tree"
        rm -rf -- "$download"
    fi
    local make=(make --silent -C "$tree" "-j$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-) lost
    "${make[@]}" "KCONFIG_ALLCONFIG=$settings" allnoconfig >&2
    if lost=$(grep '^CONFIG' -- "$settings" | grep -vxFf "$tree/.config"); then
        die "the kernel's configuration did not take: $lost"
    fi
    "${make[@]}" Image >&2
    cp -- "$tree/arch/arm64/boot/Image" "$1"
}
