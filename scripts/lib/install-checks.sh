# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets root and target_dir
# Installs numapool in each way that a user can, outside the checkout, and puts it to work there.
# Source common.sh first. Each check runs in an empty directory of its own.

# expect PATTERN COMMAND...: the command succeeds, and prints a match on stdout or stderr.
expect() {
    local output
    output=$("${@:2}" 2>&1) || die "failed: ${*:2}"$'\n'"$output"
    grep -Eq -- "$1" <<<"$output" || die "no '$1' from: ${*:2}"$'\n'"$output"
}

does_the_main_job() {
    expect '"nodes"' "$1" topology --json
    expect '"peak_bytes":[1-9]' "$1" check --json
    expect '"latency_ns":[0-9]' "$1" bench --quick --json
}

runs_a_program() { expect '^numapool: node [0-9]+: peak' "$1" run --summary -- ls /; }

check_tarball() {
    local tarball file node
    tarball=$("$root/scripts/package")
    tar --extract --gzip --strip-components=1 <"$tarball"
    does_the_main_job bin/numapool
    runs_a_program bin/numapool

    for file in man/man1/numapool{,-run}.1 zsh/site-functions/_numapool fish/vendor_completions.d/numapool.fish; do
        expect 'run' cat "share/$file"
    done
    expect 'MIT|Permission' cat share/doc/numapool/LICENSE-MIT
    expect 'complete .*numapool' bash -c 'source share/bash-completion/completions/numapool && complete -p numapool'

    local flags
    read -ra flags <<<"$(PKG_CONFIG_PATH=lib/pkgconfig pkg-config --cflags --libs numapool)"
    cc -fno-builtin -o header "$root/tests/whole_program/c/header.c" "${flags[@]}" -ldl
    node=$(bin/numapool run --summary -- ls 2>&1 | sed -nE 's/^numapool: node ([0-9]+):.*/\1/p' | tail -n 1)
    LD_LIBRARY_PATH=lib ./header "$node"
}

# Debug builds that share one directory, so that the dependencies are built once.
install_with_cargo() {
    cargo install --quiet --locked --debug --root . --target-dir "$target_dir/install" "$@"
    does_the_main_job bin/numapool
}

# Leaves the crate's source in ./source.
unpack_crate() {
    rm -f -- "$target_dir"/package/numapool-*.crate
    (cd -- "$root" && cargo package --quiet --locked --allow-dirty --no-verify --target-dir "$target_dir")
    mkdir source
    tar --extract --gzip --touch --strip-components=1 --directory source --file "$target_dir"/package/numapool-*.crate
}

check_crate_archive() {
    unpack_crate
    install_with_cargo --path source
    # The archive is enough to follow the advice about the missing library.
    expect 'scripts/build-preload' bash -c '! bin/numapool run -- true'
    cp -- "$(CARGO_TARGET_DIR=$target_dir/install source/scripts/build-preload)" bin
    runs_a_program bin/numapool
}

# Of the last commit: changes that are not committed play no part.
check_git() {
    git clone --quiet -- "$root" repository
    install_with_cargo --git "file://$PWD/repository" numapool
}

check_dependent_crate() {
    unpack_crate
    cargo new --quiet --vcs none dependent
    cd dependent || return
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
    local host build=(--quiet --target-dir "$target_dir/install")
    host=$(rustc --print host-tuple)
    expect '^[1-9][0-9]* MiB' cargo run "${build[@]}"
    [[ $(ldd "$target_dir/install/debug/dependent") != *hwloc* ]] || die "it links hwloc without the feature"
    expect '^[1-9][0-9]* MiB' env RUSTFLAGS="-C target-feature=+crt-static" cargo run "${build[@]}" --target "$host"
    expect 'statically linked' ldd "$target_dir/install/$host/debug/dependent"
}

# A subshell, so that its directory and its trap end with it.
check_installs() (
    unset NUMAPOOL_LIBRARY
    scratch=$(mktemp -d)
    trap 'rm -rf -- "$scratch"' EXIT
    for way in tarball crate_archive git dependent_crate; do
        step "Installing: ${way/_/ }"
        mkdir -- "$scratch/$way"
        cd -- "$scratch/$way" || exit
        "check_$way"
    done
)
