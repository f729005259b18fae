# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh and portable.sh set the variables
# Installs numapool in each way that a user can, outside the checkout, and puts it to work there.
# Source common.sh, packages.sh and portable.sh first. Each check runs in an empty directory of its own.

# expect PATTERN COMMAND...: the command succeeds, and prints a match on stdout or stderr.
expect() {
    local output
    output=$("${@:2}" 2>&1) || die "failed: ${*:2}"$'\n'"$output"
    grep -Eq -- "$1" <<<"$output" || die "no '$1' from: ${*:2}"$'\n'"$output"
}

# does_the_main_job COMMAND...: which is numapool, or something that runs it.
does_the_main_job() {
    expect '"nodes"' "$@" topology --json
    expect '"peak_bytes":[1-9]' "$@" check --json
    expect '"latency_ns":[0-9]' "$@" bench --quick --json
    expect '^numapool: node [0-9]+: peak' "$@" run --summary -- python3 -c "$threads_and_forks"
}

# Fails unless the interpreter and a program that it starts have the library.
threads_and_forks='
import concurrent.futures, os, subprocess, sys
with concurrent.futures.ThreadPoolExecutor(4) as threads:
    sizes = threads.map(lambda size: len(bytearray(size)), range(0, 1 << 20, 999))
    if os.fork() == 0:
        os._exit(len(bytearray(1 << 20)) != 1 << 20)
    assert os.wait()[1] == 0 and sum(sizes) > 0
has_library = "assert \"libnumapool.so\" in open(\"/proc/self/maps\").read()"
exec(has_library)
subprocess.run([sys.executable, "-c", has_library], check=True, cwd="/")'

reads_xml() {
    cp -- "$root/tests/topology_samples/two_sockets.xml" .
    expect 'eth0' "$@" topology --xml two_sockets.xml
}

# loads_hwloc COMMAND...: it asks hwloc about this machine, and no thread is moved meanwhile.
loads_hwloc() {
    expect 'enabled discovery components: .*linux' env HWLOC_COMPONENTS_VERBOSE=1 \
        strace -f -qq -e sched_setaffinity -o moves "$@" topology --json
    [[ ! -s moves ]] || die "a thread was moved by: $*"$'\n'"$(<moves)"
}

# A release that cannot be told to leave threads alone.
old_hwloc=$target_dir/old-hwloc
need_old_hwloc() {
    need_conda "$old_hwloc" libhwloc=2.4
    # The control: left to itself, this hwloc does move the thread.
    [[ $(uname -m) != x86_64 ]] ||
        expect 'sched_setaffinity' strace -e sched_setaffinity "$old_hwloc/bin/lstopo-no-graphics"
}

# conda-forge builds its programs for an old glibc.
old_programs=$target_dir/old-programs

# on_old_system COMMAND...: among the oldest glibc's files, with no hwloc, and with ./usr as /usr.
on_old_system() {
    bwrap --ro-bind "$sysroot/lib64" /lib64 --symlink lib64 /lib --ro-bind usr /usr --ro-bind /sys /sys \
        --proc /proc --dev /dev --tmpfs /tmp --ro-bind /etc/passwd /etc/passwd --ro-bind "$old_programs" "$old_programs" \
        --bind "$PWD" "$PWD" --setenv PATH "/usr/bin:$old_programs/bin" -- "$@"
}

# run_cases SOURCE FLAG...: builds one of the C test programs, and runs each case on the old system.
run_cases() {
    local source=$root/tests/whole_program/c/$1 name cases
    # mallinfo2 came with glibc 2.33.
    "$old_cc" -w -fno-builtin -fPIC -pthread -Dmallinfo2=mallinfo -o program "$source" "${@:2}" -ldl
    cases=$(grep -oP '^ *CASE\(\K\w+' "$source")
    for name in $cases; do
        local settings=("PLUGIN=$PWD/plugin.so" "NODE=$node" LD_LIBRARY_PATH=/usr/lib)
        [[ $1 == api.c ]] || settings+=(LD_PRELOAD=/usr/lib/libnumapool.so)
        case $name in
        a_thousand_forks*) settings+=(PLUGIN_FORK_HANDLERS=1) ;;
        ten_thousand*) settings+=(NUMAPOOL_HUGE_PAGES=off) ;;
        a_prepare_handler*) settings+=(LIBRARY_LOCKS=1) ;;
        handlers_wait*) settings+=(LIBRARY_AWAITS=1) ;;
        esac
        on_old_system timeout 240 env "${settings[@]}" ./program "$name" || die "failed on glibc $oldest_glibc: $1 $name"
    done
}

# The libraries' own tests, where libpthread is still a library apart.
check_libraries_on_old_system() {
    local name flags
    for name in plugin host_library; do
        "$old_cc" -w -fno-builtin -fPIC -pthread -shared -o "$name.so" "$root/tests/whole_program/c/$name.c" -ldl
    done
    cp plugin.so linked.so
    run_cases family.c
    run_cases lifecycle.c "$PWD/linked.so"
    run_cases host_fork.c "$PWD/host_library.so"
    read -ra flags <<<"$(PKG_CONFIG_PATH=usr/lib/pkgconfig pkg-config --static --cflags --libs numapool-api)"
    run_cases api.c "${flags[@]}"
    run_cases api.c "${flags[@]/#-lnumapool-api/-l:libnumapool-api.a}"
}

# What the tarball and the .deb have in common, once installed under ./usr. Sets `node`.
check_package() {
    local flags
    does_the_main_job usr/bin/numapool
    loads_hwloc usr/bin/numapool
    loads_hwloc env LD_LIBRARY_PATH="$old_hwloc/lib" usr/bin/numapool
    expect "^$oldest_glibc\$" on_old_system python3 -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION").split()[1])'
    does_the_main_job on_old_system numapool
    reads_xml on_old_system numapool

    expect 'run' zcat -f usr/share/man/man1/numapool-run.1*
    expect 'run' cat usr/share/zsh/*/_numapool
    expect 'run' cat usr/share/fish/vendor_completions.d/numapool.fish
    expect 'MIT|Permission' cat usr/share/doc/numapool/LICENSE-MIT
    expect 'complete .*numapool' bash -c 'source usr/share/bash-completion/completions/numapool && complete -p numapool'

    node=$(usr/bin/numapool run --summary -- ls 2>&1 | sed -nE 's/^numapool: node ([0-9]+):.*/\1/p' | tail -n 1)
    read -ra flags <<<"$(PKG_CONFIG_PATH=usr/lib/pkgconfig pkg-config --cflags --libs numapool)"
    "$old_cc" -fno-builtin -pthread -o header "$root/tests/whole_program/c/header.c" "${flags[@]}" -ldl
    LD_LIBRARY_PATH=usr/lib ./header "$node"
    on_old_system env LD_LIBRARY_PATH=/usr/lib ./header "$node"

    cp -r -- "$root/examples/cpp" example
    cmake -S example -B example/build -DCMAKE_PREFIX_PATH="$PWD/usr" >/dev/null
    cmake --build example/build >/dev/null
    example/build/node_vector "$node"
}

# refused PATTERN COMPILER FLAG...: check_portable faults what that makes of a call of glibc 2.30's.
refused() {
    echo 'int gettid(void), getpid(void); int main(void) { return gettid() - getpid(); }' | "${@:2}" -o unportable -x c -
    [[ $(check_portable unportable 2>&1) =~ $1 ]] || die "check_portable does not say '$1' of: ${*:2}"
}

check_tarball() {
    refused 'lacks: gettid' "$old_cc" -shared -fPIC
    refused 'newer than GLIBC' cc
    refused 'needs libhwloc' cc -Wl,--no-as-needed -lhwloc

    local tarball
    tarball=$("$root/scripts/package")
    mkdir usr
    tar --extract --gzip --strip-components=1 --directory usr <"$tarball"
    check_package
    check_libraries_on_old_system
}

check_deb() {
    local package
    package=$("$root/scripts/package" --deb)
    expect '^Inst numapool' apt-get --simulate install "$package"
    # Into a root of its own, where the packages that it depends on are not known.
    expect 'Setting up numapool' env LC_ALL=C PATH="$PATH:/usr/sbin:/sbin" \
        dpkg --root "$PWD" --log /dev/null --force-not-root --force-depends --install "$package"
    check_package
}

check_wheel() {
    local wheel
    wheel=$("$root/scripts/package" --wheel)
    [[ $wheel == *manylinux_${oldest_glibc/./_}* ]] || die "$wheel has the wrong tag"
    "$old_programs/bin/python3" -m pip install --quiet --no-compile --root-user-action ignore --prefix usr "$wheel"
    does_the_main_job on_old_system numapool
    # NumPy needs libstdc++.
    expect '^1000\.0$' on_old_system env LD_LIBRARY_PATH="$old_programs/lib" PYTHONPATH=/usr/lib/python3.11/site-packages \
        python3 -c 'import numapool; print((numapool.zeros(1000) + 1).sum())'
}

install_with_cargo() {
    cargo install --quiet --root . "$@"
    does_the_main_job bin/numapool
    reads_xml bin/numapool
    expect "^$XDG_CACHE_HOME/numapool/" bin/numapool run -- printenv LD_PRELOAD
}

check_path() { install_with_cargo --locked --path "$root" --target-dir "$target_dir"; }

# The other builds are unoptimised and share one directory, so that dependencies are built once.
build_quickly() { export CARGO_TARGET_DIR=$target_dir/install CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false; }

# Leaves the crate's source in ./source.
unpack_crate() {
    rm -f -- "$target_dir"/package/numapool-*.crate
    (cd -- "$root" && cargo package --quiet --locked --allow-dirty --no-verify --target-dir "$target_dir")
    mkdir source
    tar --extract --gzip --touch --strip-components=1 --directory source --file "$target_dir"/package/numapool-*.crate
}

# Against the old hwloc.
check_crate_archive() {
    unpack_crate
    build_quickly
    export PKG_CONFIG_PATH=$old_hwloc/lib/pkgconfig
    install_with_cargo --debug --locked --path source
    loads_hwloc env LD_LIBRARY_PATH="$old_hwloc/lib" bin/numapool
    loads_hwloc bin/numapool
}

# Of the last commit: changes that are not committed play no part.
check_git() {
    git clone --quiet -- "$root" repository
    build_quickly
    # Cargo takes its git checkouts never to change, and would reuse another copy's build of this package.
    cargo clean --quiet --package numapool --manifest-path "$root/Cargo.toml"
    install_with_cargo --debug --git "file://$PWD/repository"
}

check_dependent_crate() {
    unpack_crate
    build_quickly
    cargo new --quiet --vcs none dependent
    cd dependent || return
    # With default features too, it must not have to build the preload.
    echo 'exit 1' >../source/scripts/build-preload
    cargo add --quiet --path ../source
    cargo build --quiet
    cargo add --quiet --path ../source --no-default-features
    cat >src/main.rs <<'RUST'
use numapool::{NumaAlloc, workers};

#[global_allocator]
static ALLOCATOR: NumaAlloc = NumaAlloc::new();

fn main() -> Result<(), numapool::Error> {
    let _blocks = workers::on_every_node(|_| vec![1_u8; 3 << 20])?;
    println!("{} MiB", NumaAlloc::stats().iter().map(|node| node.live_bytes() >> 20).sum::<usize>());
    Ok(())
}
RUST
    local host
    host=$(rustc --print host-tuple)
    expect '^[1-9][0-9]* MiB' cargo run --quiet
    [[ $(ldd "$target_dir/install/debug/dependent") != *hwloc* ]] || die "it links hwloc without the feature"
    expect '^[1-9][0-9]* MiB' env RUSTFLAGS="-C target-feature=+crt-static" cargo run --quiet --target "$host"
    expect 'statically linked' ldd "$target_dir/install/$host/debug/dependent"
}

# A subshell, so that its directory and its trap end with it.
check_installs() (
    unset NUMAPOOL_LIBRARY EMBED_LIBNUMAPOOL
    need_packages bubblewrap cmake g++ git make python3 strace
    need_sysroot
    need_old_hwloc
    need_conda "$old_programs" python=3.11 pip coreutils libstdcxx-ng
    scratch=$(mktemp -d)
    trap 'rm -rf -- "$scratch"' EXIT
    for way in ${INSTALL_WAYS:-tarball deb wheel path crate_archive git dependent_crate}; do
        step "Installing: ${way/_/ }"
        mkdir -- "$scratch/$way"
        cd -- "$scratch/$way" || exit
        (XDG_CACHE_HOME=$PWD/cache "check_$way")
    done
)
