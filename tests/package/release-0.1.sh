#!/bin/bash
# Programs and modules of release 0.1 keep working. This builds that release's examples against its own headers, and runs them under
# today's library on host ranks. It leaves them in BUILD/release-0.1, where scripts/gpu-test runs their kernels.
#
# usage: release-0.1.sh BUILD [NVCC]
source "$(dirname "$0")/checks.sh"
release=f0ac44d
build=$(realpath "${1:?name the build folder}") nvcc=${2-}
modules=(halving_doubling.so int8_all_reduce.so fused_rmsnorm.so)

names_remain() {
  "$root/tests/package/names.py" "$build/tools/tutti" >"$work/names"
  ! grep -v -x -F -f "$work/names" "$root/tests/package/released-names.txt"
}
check "every released variant, setting, command and flag is still there" names_remain

if ! git -C "$root" cat-file -e "$release^{commit}" 2>/dev/null; then
  echo "SKIPPED: modules of release 0.1: this checkout lacks commit $release"
  exit
fi
git -C "$root" archive "$release" abi/tutti device/kit examples | tar -x -C "$work"
mv "$work/device/kit" "$work/abi/tutti/"

fields_keep_their_names() {
  {
    printf '#include <%s>\n' stddef.h tutti/inspect.h
    echo '#define PIN(type, field, offset) _Static_assert(offsetof(type, field) >= 0, #field)'
    git -C "$root" show "$release:tests/package/offsets.cpp" | grep '^PIN(tutti_'
  } | cc -std=c11 -fsyntax-only -I"$root/abi" -x c -
}
check "every field of 0.1's C structs keeps its name" fields_keep_their_names

# Reads the raw API of Rust or Julia, and prints each field with its struct.
raw_fields() {
  awk 'match($0, /struct tutti_[a-z_]+/) { name = substr($0, RSTART, RLENGTH) }
    /^    (pub )?[a-z_]+:/ { sub(/:.*/, ""); print name, $NF }' | sort
}

# usage: raw_fields_remain FOLDER
raw_fields_remain() {
  git -C "$root" archive "$release" "$1" | tar -xO | raw_fields >"$work/fields"
  test -s "$work/fields"
  cat "$root/$1"/* | raw_fields | comm -13 - "$work/fields" | diff /dev/null -
}
check "so does every field in Rust" raw_fields_remain bindings/rust/src/sys
check "so does every field in Julia" raw_fields_remain bindings/julia/src/raw

# usage: build_examples FOLDER INCLUDE_FOLDER
build_examples() {
  rm -rf "$1" && mkdir "$1"
  make -C "$1" -j 2 -f "$work/examples/Makefile" TUTTI="-I$2" NVCC="$nvcc" "${modules[@]}"
}
check "0.1's examples build against 0.1's headers" build_examples "$build/release-0.1" "$work/abi"
check "they pass their tests under today's library" env TEST_EXAMPLES="$build/release-0.1" TEST_EFFORT=light \
  "$build/tests/examples/test_examples"

program_still_runs() {
  cc -std=c99 -I"$work/abi" "$work/examples/all_reduce/all_reduce.c" -o "$work/sum" -L"$build/bindings/c" -ltutti \
    -Wl,-rpath,"$build/bindings/c"
  [[ $("$build/tools/tutti" run -n 3 "$work/sum" | grep -c ' 0 wrong sums') == 3 ]]
}
check "0.1's C program runs under today's library" program_still_runs

sources_still_build() {
  meson install -C "$build" --no-rebuild --quiet --destdir "$work/root"
  local include header
  include=$(dirname "$(find "$work/root" -type d -path '*/include/tutti')")
  for header in "$work"/abi/tutti/kit/*; do test -f "$include/tutti/kit/${header##*/}"; done
  build_examples "$work/rebuilt" "$include"
}
check "their sources build against today's headers, which include all of 0.1's" sources_still_build
[[ -n $nvcc ]] || echo "SKIPPED: kernels of release 0.1: this build has no nvcc"
