# shellcheck shell=bash
# Shared by the scripts of this folder: reporting, and the examples of all languages against an installed Tutti.

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
failures=0
label=
julia=(julia --startup-file=no -O0)

# check NAME TOOLS COMMAND...: runs the command if all of TOOLS are there, and shows its output only if it fails.
check() {
  local name=$label$1 tool
  for tool in $2; do
    command -v "$tool" >/dev/null || { echo "SKIPPED: $name: $tool is not installed"; return; }
  done
  shift 2
  if ("$@") >"$work/log" 2>&1; then
    echo "PASSED: $name"
    grep '^SKIPPED: ' "$work/log"
  else
    tail -n 60 "$work/log"
    echo "FAILED: $name"
    failures=$((failures + 1))
  fi
}

# use_prefix FOLDER SOURCE: points all toolchains at the Tutti under FOLDER. What a user would take from the source
# (the examples and the three packages) is copied to $apps.
use_prefix() {
  apps=$1/apps
  PKG_CONFIG_PATH=$(dirname "$(find "$1" -name tutti.pc)")
  export PKG_CONFIG_PATH
  LD_LIBRARY_PATH=$(pkg-config --variable=libdir tutti)
  export LD_LIBRARY_PATH CARGO_TARGET_DIR=$apps/target JULIA_DEPOT_PATH=$apps/depot:
  # Go's cache does not see what pkg-config says, but it does see these.
  CGO_LDFLAGS=$(pkg-config --libs-only-L tutti)
  export CGO_LDFLAGS GOFLAGS=-buildvcs=false GOPROXY=off
  tutti=$(find "$1" -type f -path '*/bin/tutti')
  mkdir -p "$apps"
  tar -c --exclude=target -C "$2" examples -C bindings rust go julia | tar -x -C "$apps"
  cat >"$apps/julia-example" <<END
#!/bin/sh
exec ${julia[*]} --project="$apps/julia" "$apps/julia/examples/allreduce.jl"
END
  chmod +x "$apps/julia-example"
}

# prints COUNT PATTERN COMMAND...: the command succeeds, and that many of its lines match.
prints() {
  local count=$1 pattern=$2 output status=0
  shift 2
  output=$(timeout 120 "$@") || status=$?
  echo "$output"
  [[ $status == 0 && $(grep -c -E -- "$pattern" <<<"$output") == "$count" ]]
}

c_example() {
  # shellcheck disable=SC2046
  cc -std=c99 "$apps"/examples/all_reduce/*.c $(pkg-config --cflags --libs tutti) -o "$apps/c-example" &&
    prints 2 'of 2: 0 wrong sums' "$tutti" run -n 2 "$apps/c-example"
}

plan_module() {
  mkdir -p "$apps/modules"
  # shellcheck disable=SC2046
  cc -std=c99 -shared -fPIC "$apps"/examples/halving_doubling/*.c $(pkg-config --cflags tutti) \
    -o "$apps/modules/halving_doubling.so" &&
    TUTTI_MODULE_PATH=$apps/modules TUTTI_ALGORITHM=halving_doubling \
      prints 3 '0 wrong sums, by halving_doubling/' "$tutti" run -n 3 "$apps/c-example"
}

# Rank r gives r + 999 as its last value.
rust_example() {
  cd "$apps/rust" && cargo build --quiet --offline --examples &&
    cp "$CARGO_TARGET_DIR/debug/examples/all_reduce" "$apps/rust-example" &&
    prints 2 'of 2: last sum 1999,' "$tutti" run -n 2 "$apps/rust-example"
}

go_example() {
  cd "$apps/go" && go build -o "$apps/go-example" ./examples/allreduce &&
    prints 2 'of 2: last sum 1999,' "$tutti" run -n 2 "$apps/go-example"
}

# One rank, since Julia starts slowly; it has peers in the next check.
julia_example() { prints 1 'of 1: last sum 999,' "$tutti" run -n 1 "$apps/julia-example"; }

four_languages() {
  # shellcheck disable=SC2016
  prints 4 'rank 0 of 4: 0 wrong sums|(Rust rank 1|Go rank 2|Julia rank 3) of 4: last sum 4002,' \
    "$tutti" run -n 4 sh -c 'shift "$TUTTI_RANK"; exec "$1"' sh "$apps"/{c,rust,go,julia}-example
}

check_examples() {
  check "the C example builds and runs" cc c_example
  check "the halving and doubling module builds and runs" cc plan_module
  check "the Rust example builds and runs" cargo rust_example
  check "the Go example builds and runs" go go_example
  check "the Julia example runs" julia julia_example
  check "a C, a Rust, a Go and a Julia rank share one all-reduce" "cc cargo go julia" four_languages
}
