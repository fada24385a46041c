# shellcheck shell=bash
# Shared by this folder's tests.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
failures=0
trap 'status=$?; rm -rf "$work"; exit $((status != 0 || failures > 0))' EXIT

# usage: check NAME COMMAND...  The command stops at its first error, and its output shows only then.
check() {
  (
    set -eo pipefail
    "${@:2}"
  ) >"$work/output" 2>&1
  local status=$?
  if ((status == 0)); then
    echo "PASSED: $1"
  else
    tail -n 60 "$work/output"
    echo "FAILED: $1"
    failures=$((failures + 1))
  fi
}

# Builds the C example and a module with nothing but pkg-config, and runs them. $1 holds the installation.
runs_through_pkg_config() {
  local prefix=$1 flags libraries
  PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name tutti.pc)")
  export PKG_CONFIG_PATH
  read -ra flags < <(pkg-config --cflags tutti)
  read -ra libraries < <(pkg-config --libs tutti)
  cc -std=c99 "${flags[@]}" -o "$work/sum" "$root/examples/all_reduce/all_reduce.c" "${libraries[@]}" \
    -Wl,-rpath,"$(pkg-config --variable=libdir tutti)"
  cc -std=c99 "${flags[@]}" -shared -fPIC -o "$work/module.so" "$root/examples/halving_doubling/halving_doubling.c"
  test -f "$(pkg-config --variable=moduledir tutti)/ring.so"

  local tutti
  tutti=$(find "$prefix" -type f -name tutti)
  [[ $(TUTTI_ALGORITHM=ring "$tutti" run -n 3 "$work/sum" | grep -c ' 0 wrong sums, by ring/') == 3 ]]
  [[ $(TUTTI_MODULE_PATH=$work/module.so TUTTI_ALGORITHM=halving_doubling "$tutti" run -n 4 "$work/sum" |
    grep -c ' 0 wrong sums, by halving_doubling/') == 4 ]]
}
