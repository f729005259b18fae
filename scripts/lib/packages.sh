# shellcheck shell=bash
# Gets the packages that are missing, and never removes one. Source common.sh first.

is_present() {
    case $1 in
    gcc) have cc ;;
    libc6-dev) cc -E -include stdio.h -x c /dev/null &>/dev/null ;;
    libhwloc-dev) pkg-config --atleast-version=2.2 hwloc 2>/dev/null ;;
    libudev-dev) pkg-config --exists libudev 2>/dev/null ;;
    busybox-static) have busybox ;;
    *) have "$1" || [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]] ;;
    esac
}

# Output goes to stderr, so that a script's stdout carries only its results.
apt_as_root() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@")
    if ((EUID != 0)); then
        have sudo || die "sudo is missing; run this as root and try again: apt-get $*"
        command=(sudo "${command[@]}")
    fi
    "${command[@]}" </dev/null >&2
}

update_package_lists() {
    [[ -z ${package_lists_updated:-} ]] || return 0
    say "running apt-get update"
    # One unreachable third-party source fails the update, yet Debian's own lists may be good.
    apt_as_root update || say "apt-get update failed; going on with the lists at hand"
    package_lists_updated=1
}

# need_packages PACKAGE...: installs those that are missing.
need_packages() {
    local package missing=()
    for package; do is_present "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0

    have apt-get || die "install your system's equivalent of these Debian packages: ${missing[*]}"
    say "installing the missing packages: ${missing[*]}"
    update_package_lists
    apt_as_root install -y --no-install-recommends --no-remove "${missing[@]}" ||
        die "the install failed, or would remove a package. To see why: apt-get install ${missing[*]}"
    for package in "${missing[@]}"; do
        is_present "$package" || die "$package is installed, but too old or not on the search path"
    done
}

need_build_tools() {
    have cargo || die "cargo is missing; install Rust 1.95 or later with rustup"
    need_packages gcc libc6-dev pkg-config libhwloc-dev libudev-dev
}

# need_conda DIR PACKAGE...: an environment under DIR with just these packages of conda-forge.
need_conda() {
    local directory=$1
    shift
    [[ $(cat -- "$directory/.packages" 2>/dev/null) != "$*" ]] || return 0
    have micromamba || die "micromamba is missing; install it, so that conda-forge can supply: $*"
    say "unpacking under $directory: $*"
    rm -rf -- "$directory"
    micromamba create --quiet --yes --prefix "$directory" -c conda-forge "$@" >&2 || die "could not get: $*"
    printf '%s\n' "$*" >"$directory/.packages"
}

# planned Inst|Remv PACKAGE: what installing PACKAGE would add or remove, one name a line.
planned() {
    LC_ALL=C apt-get --simulate --no-install-recommends install "$2" | awk -v action="$1" '$1 == action { print $2 }'
}

# need_observers DIR: what the tests of top, the report's page and scrapes run. Prometheus is only
# unpacked, under DIR, because installing it would start a service.
need_observers() {
    local directory=$1
    need_packages tmux chromium
    PATH=$PATH:$directory/usr/bin
    if have prometheus && have promtool; then return 0; fi
    have apt-get || die "install Prometheus, with its promtool"
    [[ -n $(apt-cache show prometheus 2>/dev/null) ]] || update_package_lists
    say "unpacking Prometheus under $directory"
    unpack_packages "$directory" prometheus
}

# unpack_packages DIR PACKAGE...: puts the packages' files under DIR without installing them.
unpack_packages() {
    local directory=$1 archive
    shift
    rm -rf -- "$directory"
    mkdir -p -- "$directory"
    # apt's own download user cannot write to DIR.
    (cd -- "$directory" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$@" >&2) ||
        die "could not download: $*"
    for archive in "$directory"/*.deb; do
        dpkg-deb --extract "$archive" "$directory"
        rm -- "$archive"
    done
}
