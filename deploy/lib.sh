# shellcheck shell=bash
# What the scripts beside this file share.
set -euo pipefail
umask 022

ROOT=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
VERSION=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' "$ROOT/Cargo.toml")
# A fixed time makes an archive depend on its contents alone.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$ROOT" log -1 --format=%ct 2>/dev/null || echo 0)}
WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
export VERSION SOURCE_DATE_EPOCH

die() {
  echo "${0##*/}: $*" >&2
  exit 2
}

need() {
  local tool
  for tool; do command -v "$tool" >/dev/null || die "$tool is not installed"; done
}

# machine ARCHITECTURE: its name for the kernel, Rust and RPM.
machine() {
  case $1 in
    amd64) echo x86_64 ;;
    arm64) echo aarch64 ;;
    *) die "the architecture is amd64 or arm64, not $1" ;;
  esac
}

# use_cross_compiler ARCHITECTURE
use_cross_compiler() {
  local machine
  machine=$(machine "$1")
  need "$machine-linux-gnu-gcc"
  export "CARGO_TARGET_${machine^^}_UNKNOWN_LINUX_GNU_LINKER=$machine-linux-gnu-gcc"
}

# run BINARY ARGUMENTS...: under QEMU, if it is for another architecture.
run() {
  local machine
  machine=$(machine "$(architecture "$1")")
  [[ $machine == "$(uname -m)" ]] || { need "qemu-$machine-static" && set -- "qemu-$machine-static" "$@"; }
  "$@"
}

# architecture BINARY: its name for Debian and OCI alike.
architecture() {
  case $(LC_ALL=C readelf -h "$1") in
    *X86-64*) echo amd64 ;;
    *AArch64*) echo arm64 ;;
    *) die "$1 is not an amd64 or arm64 program; make one with deploy/build-binary" ;;
  esac
}

is_static() {
  [[ $(readelf -l "$1") != *INTERP* ]]
}

# archive DIRECTORY TAR_ARGUMENTS...
archive() {
  tar --create --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -C "$@"
}

# stage BINARY PREFIX: the program, its name as a kubectl plugin, its manual page and its completions.
stage() {
  local program=$2/bin/evictguard share=$2/share
  install -D -m 755 "$1" "$program"
  ln -s evictguard "$2/bin/kubectl-evictguard"
  mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
  run "$program" man | gzip -9n >"$share/man/man1/evictguard.1.gz"
  run "$program" completions bash >"$share/bash-completion/completions/evictguard"
  run "$program" completions zsh >"$share/zsh/site-functions/_evictguard"
  run "$program" completions fish >"$share/fish/vendor_completions.d/evictguard.fish"
  install -D -m 644 "$ROOT/LICENSE" "$share/doc/evictguard/copyright"
}

# deliver FILE DIRECTORY: moves a finished file there, and prints its path.
deliver() {
  mkdir -p "$2"
  mv "$1" "$2/"
  echo "$2/${1##*/}"
}
