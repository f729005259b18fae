# shellcheck shell=bash
# Finds, and if need be fetches, the emulator and kernel for guests. Source packages.sh first.

guest_cache=${target_dir:?}/numa-guest
kernel=${NUMA_GUEST_KERNEL:-$guest_cache/vmlinuz}
# Debian builds its later kernels without cgroup v1's memory controller.
v1_kernel=${NUMA_GUEST_V1_KERNEL:-$guest_cache/vmlinuz-6.1}
# What a guest needs to reach its ports, in the order of loading, where it is not built in.
port_modules=(virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_console)

# Sets the array `qemu` to the command that starts the emulator.
# shellcheck disable=SC2034 # the caller reads it
find_qemu() {
    local private=$guest_cache/qemu
    local libraries=$private/usr/lib/x86_64-linux-gnu
    if have qemu-system-x86_64; then
        qemu=(qemu-system-x86_64)
    elif [[ -d $private ]]; then
        qemu=(
            env "LD_LIBRARY_PATH=$libraries:$private/lib/x86_64-linux-gnu" "QEMU_MODULE_DIR=$libraries/qemu"
            "$private/usr/bin/qemu-system-x86_64" -L "$private/usr/share/qemu" -L "$private/usr/share/seabios"
        )
        "${qemu[@]}" --version &>/dev/null
    else
        return 1
    fi
}

fetch_qemu() {
    have apt-get || die "qemu-system-x86_64 is missing; install QEMU for x86-64"
    update_package_lists
    local removed packages
    removed=$(planned Remv qemu-system-x86 | xargs) || die "apt cannot install qemu-system-x86"
    if [[ -z $removed ]]; then
        need_packages qemu-system-x86
        return
    fi
    say "installing QEMU would remove $removed, so unpacking it under $guest_cache instead"
    mapfile -t packages < <(planned Inst qemu-system-x86)
    unpack_packages "$guest_cache/download" "${packages[@]}"
    rm -rf -- "$guest_cache/qemu"
    mv -- "$guest_cache/download" "$guest_cache/qemu"
}

# fetch_kernel IMAGE VARIABLE PATTERN: unpacks the newest cloud kernel whose version matches PATTERN
# as IMAGE, and the modules that it needs into IMAGE.modules. VARIABLE names another kernel.
fetch_kernel() {
    local remedy="set $2 to an x86-64 kernel image (docs/testing.md lists what it needs)"
    have apt-get || die "a guest kernel is missing; $remedy"
    update_package_lists
    local series package index
    for series in linux-image-6.12-cloud-amd64 linux-image-cloud-amd64; do
        package=$(LC_ALL=C apt-cache depends "$series" 2>/dev/null |
            awk -v name="^linux-image-$3" '$1 == "Depends:" && $2 ~ name && !found++ { print $2 }') || continue
        [[ -z $package ]] || break
    done
    [[ -n $package ]] || die "apt offers no suitable Debian cloud kernel; $remedy"
    say "unpacking the guest kernel from $package under $guest_cache; it is not installed"
    unpack_packages "$guest_cache/download" "$package"
    mkdir -p -- "$1.modules"
    for index in "${!port_modules[@]}"; do
        find "$guest_cache/download" -name "${port_modules[index]}.ko" -exec mv -- {} "$1.modules/$index.ko" ';'
    done
    mv -- "$guest_cache"/download/boot/vmlinuz-* "$1"
    rm -rf -- "$guest_cache/download"
}

# Makes the kernel with the v1 memory controller the one to boot, and fetches it if it is missing.
use_v1_kernel() {
    if [[ -z ${NUMA_GUEST_V1_KERNEL:-} ]]; then
        {
            flock 9
            [[ -f $v1_kernel ]] || fetch_kernel "$v1_kernel" NUMA_GUEST_V1_KERNEL '6[.]1[.]'
        } 9>"$guest_cache/lock"
    fi
    [[ -f $v1_kernel && -r $v1_kernel ]] || die "NUMA_GUEST_V1_KERNEL names $v1_kernel, which is not a readable file"
    kernel=$v1_kernel
}

need_x86_host() {
    [[ $(uname -m) == x86_64 ]] || die "guests run this host's programs, so they need an x86-64 host"
}

# Installs nothing, and names what is missing.
check_guest_tools() {
    need_x86_host
    local missing=()
    find_qemu || missing+=(QEMU)
    have busybox || missing+=(busybox)
    have cpio || missing+=(cpio)
    [[ -f $kernel && -r $kernel ]] || missing+=("the kernel $kernel")
    ((${#missing[@]} == 0)) || die "missing: ${missing[*]}; run scripts/numa-guest --prepare"
}

prepare_guest_tools() {
    need_x86_host
    if [[ -n ${NUMA_GUEST_KERNEL:-} && ! (-f $kernel && -r $kernel) ]]; then
        die "NUMA_GUEST_KERNEL names $kernel, which is not a readable file"
    fi
    mkdir -p -- "$guest_cache"
    {
        flock 9
        need_packages busybox-static cpio
        find_qemu || fetch_qemu
        [[ -f $kernel ]] || fetch_kernel "$kernel" NUMA_GUEST_KERNEL ''
    } 9>"$guest_cache/lock"
    check_guest_tools
}
