# shellcheck shell=bash
# Sourced by every script: where the checkout is, and how to talk to the user.

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
target_dir=$(realpath -m -- "${CARGO_TARGET_DIR:-$root/target}")
# Scripts change directory, which would move a relative one.
if [[ -n ${CARGO_TARGET_DIR:-} ]]; then export CARGO_TARGET_DIR=$target_dir; fi
# Build scripts watch some of the variables that cargo gives a test, and would run again.
unset "${!CARGO_PKG_@}"

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
    say "$@"
    exit "${failure_status:-1}"
}

have() { command -v -- "$1" >/dev/null; }

step() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS" >&2; }
