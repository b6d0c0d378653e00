# shellcheck shell=bash
# Shared by the scripts in this directory.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH=$PATH:/usr/sbin:$HOME/.cargo/bin

# need COMMAND[:PACKAGE]...  Installs the Debian package of each command that is missing.
need() {
    local item missing=() sudo=()
    for item in "$@"; do
        command -v "${item%%:*}" >/dev/null || missing+=("${item##*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# build [CARGO FLAG]...  Builds for release and puts the results first in PATH.
build() {
    cargo build --release --locked --bins "$@"
    local target
    target=$(realpath "${CARGO_TARGET_DIR:-target}")
    PATH=$target/release:$target/release/examples:$PATH
}
