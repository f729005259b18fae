# shellcheck shell=bash
# Finds, and if need be fetches, the emulator and kernel for guests. Source packages.sh and
# arm-tools.sh first.

guest_cache=${target_dir:?}/numa-guest
# shellcheck disable=SC2034 # the caller reads some of them
case ${NUMA_GUEST_ARM:-} in
"")
    # A guest's programs and libraries come from under `guest_root`.
    guest_root='' qemu_name=qemu-system-x86_64 qemu_package=qemu-system-x86 private_qemu=$guest_cache/qemu
    kernel=$guest_cache/vmlinuz board=q35 console=ttyS0 cpu=max,la57=off
    ;;
4k | 16k | 64k)
    guest_root=${arm_root:?} qemu_name=qemu-system-aarch64 qemu_package=qemu-system-arm private_qemu=${arm_cache:?}/qemu
    # As in Graviton2; newer models are slower to emulate. It has QEMU's own id, by which `bench` knows it.
    kernel=$arm_cache/vmlinuz-$NUMA_GUEST_ARM board=virt console=ttyAMA0 cpu=neoverse-n1,midr=0xf0510
    ;;
*) failure_status=2 die "NUMA_GUEST_ARM must be a page size, 4k, 16k or 64k, not '$NUMA_GUEST_ARM'" ;;
esac
kernel=${NUMA_GUEST_KERNEL:-$kernel}
# Debian builds its later kernels without cgroup v1's memory controller.
v1_kernel=${NUMA_GUEST_V1_KERNEL:-$guest_cache/vmlinuz-6.1}
# What a guest needs to reach its ports and disks, in the order of loading, where it is not built in.
modules=(virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_console nvme-auth nvme-core nvme)

# Sets the array `qemu` to the command that starts the emulator.
# shellcheck disable=SC2034 # the caller reads it
find_qemu() {
    local private=$private_qemu
    local libraries=$private/usr/lib/x86_64-linux-gnu
    if have "$qemu_name"; then
        qemu=("$qemu_name")
    elif [[ -d $private ]]; then
        qemu=(
            env "LD_LIBRARY_PATH=$libraries:$private/lib/x86_64-linux-gnu" "QEMU_MODULE_DIR=$libraries/qemu"
            "$private/usr/bin/$qemu_name" -L "$private/usr/share/qemu" -L "$private/usr/share/seabios"
        )
        "${qemu[@]}" --version &>/dev/null
    else
        return 1
    fi
}

fetch_qemu() {
    have apt-get || die "$qemu_name is missing; install it from your system's QEMU"
    update_package_lists
    local removed packages
    removed=$(planned Remv "$qemu_package" | xargs) || die "apt cannot install $qemu_package"
    if [[ -z $removed ]]; then
        need_packages "$qemu_package"
        return
    fi
    say "installing QEMU would remove $removed, so unpacking it under $guest_cache instead"
    mapfile -t packages < <(planned Inst "$qemu_package")
    unpack_packages "$guest_cache/download" "${packages[@]}"
    rm -rf -- "$private_qemu"
    mv -- "$guest_cache/download" "$private_qemu"
}

# fetch_kernel IMAGE VARIABLE PATTERN FLAVOUR: unpacks the newest such kernel whose version matches PATTERN
# as IMAGE, and the modules that it needs into IMAGE.modules. VARIABLE names another kernel.
fetch_kernel() {
    local remedy="set $2 to a kernel image (docs/testing.md lists what it needs)"
    have apt-get || die "a guest kernel is missing; $remedy"
    [[ -n $guest_root ]] || update_package_lists
    local series package index
    for series in "linux-image-6.12-$4" "linux-image-$4"; do
        package=$(LC_ALL=C apt-cache depends "$series" 2>/dev/null |
            awk -v name="^linux-image-$3" '$1 == "Depends:" && $2 ~ name && !found++ { print $2 }') || continue
        [[ -z $package ]] || break
    done
    [[ -n $package ]] || die "apt offers no suitable Debian kernel; $remedy"
    say "unpacking the guest kernel from $package under $guest_cache; it is not installed"
    unpack_packages "$guest_cache/download" "$package"
    mkdir -p -- "$1.modules"
    for index in "${!modules[@]}"; do
        # busybox's insmod knows a compressed module by its contents.
        find "$guest_cache/download" -name "${modules[index]}.ko*" -exec mv -- {} "$1.modules/$index.ko" ';'
    done
    mv -- "$guest_cache"/download/boot/vmlinuz-* "$1"
    rm -rf -- "$guest_cache/download"
}

fetch_default_kernel() {
    case ${NUMA_GUEST_ARM:-} in
    "") fetch_kernel "$kernel" NUMA_GUEST_KERNEL '' cloud-amd64 ;;
    4k) with_arm_apt fetch_kernel "$kernel" NUMA_GUEST_KERNEL '' cloud-arm64 ;;
    16k) with_arm_apt fetch_kernel "$kernel" NUMA_GUEST_KERNEL '' arm64-16k ;;
    64k) build_64k_kernel "$kernel" ;;
    esac
}

# Makes the kernel with the v1 memory controller the one to boot, and fetches it if it is missing.
use_v1_kernel() {
    if [[ -z ${NUMA_GUEST_V1_KERNEL:-} ]]; then
        {
            flock 9
            [[ -f $v1_kernel ]] || fetch_kernel "$v1_kernel" NUMA_GUEST_V1_KERNEL '6[.]1[.]' cloud-amd64
        } 9>"$guest_cache/lock"
    fi
    [[ -f $v1_kernel && -r $v1_kernel ]] || die "NUMA_GUEST_V1_KERNEL names $v1_kernel, which is not a readable file"
    kernel=$v1_kernel
}

need_x86_host() {
    [[ $(uname -m) == x86_64 ]] || die "guests need an x86-64 host"
}

# Installs nothing, and names what is missing.
check_guest_tools() {
    need_x86_host
    local missing=()
    find_qemu || missing+=(QEMU)
    if [[ -z $guest_root ]]; then
        have busybox || missing+=(busybox)
    else
        have qemu-aarch64 || missing+=(qemu-aarch64)
        has_arm_root || missing+=("Debian's arm64 programs")
    fi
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
        if [[ -z $guest_root ]]; then
            need_packages busybox-static cpio
        else
            have qemu-aarch64 || need_packages qemu-user
            need_packages cpio
            has_arm_root || with_arm_apt unpack_arm_root
        fi
        find_qemu || fetch_qemu
        [[ -f $kernel ]] || fetch_default_kernel
    } 9>"$guest_cache/lock"
    check_guest_tools
}
