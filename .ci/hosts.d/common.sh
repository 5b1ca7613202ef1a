# What the parts of .ci/hosts share. It leaves the shell at the root of the repository.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
. .ci/common.sh

tools=${WENGERT_HOST_TOOLS:-$PWD/target/hosts/tools}
export CARGO_TARGET_DIR=$PWD/target/hosts INSTA_UPDATE=no
mkdir -p "$tools" "$CARGO_TARGET_DIR"

# conda_prefix NAME SPEC...: installs exactly those packages of conda-forge in $tools/NAME, unless it is there.
conda_prefix() {
  [ -s "$tools/$1/conda-meta/history" ] && return
  command -v micromamba >/dev/null || { echo "this needs micromamba, to install ${*:2}" >&2; return 1; }
  micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge --no-deps "${@:2}"
}

# conda-forge has the standard libraries of these two targets only from Rust 1.96 on.
use_rust_with_wasm_and_macos() {
  conda_prefix r196 rust=1.96.0 \
    rust-std-{x86_64-unknown-linux-gnu,aarch64-apple-darwin,wasm32-unknown-unknown}=1.96.0
  export PATH=$tools/r196/bin:$PATH
}

# find_std TARGET: sets `sysroot` to a folder with this compiler's standard library for the target, and leaves the
# installed toolchain as it is.
find_std() {
  local version
  version=$(rustc --version | cut -d ' ' -f 2)
  sysroot=$(rustc --print sysroot)
  [ -d "$sysroot/lib/rustlib/$1" ] && return
  sysroot=$tools/std-$1-$version
  [ -d "$sysroot/lib/rustlib/$1" ] && return
  conda_prefix "std-$1-$version" "rust-std-$1=$version" 2>/dev/null || build_std "$1" "$version"
}

# build_std TARGET VERSION: fills `sysroot` from the library's source, for a release that conda-forge has not packaged.
build_std() {
  conda_prefix "src-$2" "rust-src=$2"
  local library=$tools/src-$2/lib/rustlib/src/rust/library built=$CARGO_TARGET_DIR/std
  step env RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Z force-unstable-if-unmarked --cap-lints allow" \
    cargo build --quiet --manifest-path "$library/sysroot/Cargo.toml" --features panic-unwind,backtrace \
    --release --config 'profile.release.opt-level=1' --target "$1" --target-dir "$built"
  mkdir -p "$sysroot/lib/rustlib/$1/lib"
  cp "$built/$1"/release/deps/*.{rlib,rmeta} "$sysroot/lib/rustlib/$1/lib"
}

# use_target TARGET LINKER RUNNER [FLAG...]: makes cargo build for it with those flags of rustc's, and run through that.
use_target() {
  target=$1 linker=$2 runner=$3
  local name=${target^^}
  name=CARGO_TARGET_${name//-/_}
  # Building the standard library needs the linker too.
  export "${name}_LINKER=$linker" "${name}_RUNNER=$runner"
  find_std "$target"
  flags=(--sysroot "$sysroot" "${@:4}")
  export "${name}_RUSTFLAGS=${flags[*]}"
}

use_aarch64() {
  debian gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
  export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu WENGERT_TEST_RUNNER=qemu-aarch64
  use_target aarch64-unknown-linux-gnu aarch64-linux-gnu-gcc qemu-aarch64
}

# Microsoft's libraries may not be shared, so MinGW's import libraries and a little C stand in for them.
make_windows_libraries() (
  local mingw=x86_64-w64-mingw32 here=$PWD/.ci/hosts.d
  mkdir -p "$1" && cd "$1"
  for name in advapi32 bcrypt dbghelp kernel32 ntdll userenv ws2_32; do
    ln -sf "/usr/$mingw/lib/lib$name.a" "$name.lib"
  done
  ln -sf kernel32.lib legacy_stdio_definitions.lib
  # The C library is whatever wine's exports, but for the one function that windows_start.c replaces.
  "$mingw-objdump" --private-headers "$(dpkg --listfiles libwine | grep 'x86_64-windows/ucrtbase\.dll$')" |
    sed -n '/Ordinal\/Name Pointer/,/^$/s/^.*\] \([A-Za-z_][A-Za-z_0-9]*\)$/\1/p' | sed '/^exp2$/d; 1i EXPORTS' >ucrtbase.def
  "$mingw-dlltool" --dllname ucrtbase.dll --input-def ucrtbase.def --output-lib draft.lib
  "$mingw-gcc" -O -ffreestanding -c "$here/windows_start.c" -o shared.o
  "$mingw-gcc" -O -ffreestanding -c "$here/windows_start.c" -o program.o -D PROGRAM
  "$mingw-gcc" -O -shared "$here/windows_random.c" -o bcryptprimitives.dll -lbcrypt
  "$mingw-ar" rs draft.lib shared.o program.o
  mv draft.lib msvcrt.lib
)

use_windows() {
  debian gcc-mingw-w64-x86-64-win32 wine wine64
  local libraries=$tools/windows-libraries
  [ -e "$libraries/msvcrt.lib" ] || make_windows_libraries "$libraries"
  export WINEPREFIX=$tools/wine WINEPATH=$libraries WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=
  use_target x86_64-pc-windows-msvc "$(rustc --print target-libdir)/../bin/rust-lld" wine -L "$libraries"
}

# Tests the `wengert` crate for the target in use.
cargo_test() {
  cargo test --locked --profile hosts --target "$target" --package wengert "$@"
}

# Builds the README's first program against the library that the tests use, and runs it.
run_readme() {
  local built=$CARGO_TARGET_DIR/$target/hosts messages library native
  messages=$(cargo_test --test oracle --no-run --message-format json)
  library=$(grep -o '[^"]*/libwengert-[0-9a-f]*\.rlib' <<<"$messages")
  # The folders of import libraries that build scripts have named.
  mapfile -t native < <(grep -o 'native=[^"]*' <<<"$messages" | sed 's/^/-L/')
  awk '/^```/ && inside { exit } inside { print } /^```rust/ { inside = 1 }' README.md >"$built/readme.rs"
  rustc --edition 2024 --target "$target" -C linker="$linker" "${flags[@]}" --extern wengert="$library" \
    "${native[@]}" -L "$built/deps" -L "$CARGO_TARGET_DIR/hosts/deps" "$built/readme.rs" -o "$built/readme.exe"
  "$runner" "$built/readme.exe" >"$built/readme.txt"
  grep -F '[[ 802, -400],' "$built/readme.txt"
}

# run_tests [ARGUMENT...]: the README's program, the API tests, which are given the arguments, and both oracles.
run_tests() {
  step cargo_test --test oracle --test api --no-run
  step run_readme
  step cargo_test --test api -- "$@"
  # Every case runs at every vector width, unless WENGERT_CASES says otherwise.
  local modes=(eager compiled compiled_without_avx2)
  if grep -qw avx512vbmi /proc/cpuinfo; then modes+=(compiled_without_avx512); fi
  WENGERT_CASES=${WENGERT_CASES:-all} step cargo_test --test oracle -- --exact "${modes[@]}"
  step cargo_test --test oracle -- --exact between_guard_pages saved_and_loaded
}
