#!/bin/bash
# Installs the build to a fresh prefix, and works with it as a module's author would.
# usage: installed.sh BUILD PREFIX LIBDIR [NVCC]
source "$(dirname "$0")/../package/checks.sh"
build=$1 nvcc=${4:-}
libdir=$work/root$2/$3
modules=$libdir/tutti/modules
export PATH=$work/root$2/bin:$PATH${nvcc:+:$(dirname "$(realpath "$nvcc")")}
export PKG_CONFIG_PATH=$libdir/pkgconfig LD_LIBRARY_PATH=$libdir TUTTI_INTERFACE=lo
cd "$work" || exit

builds_examples() {
  meson install -C "$build" --no-rebuild --quiet --destdir "$work/root"
  cp -r "$root/examples" .
  make -f examples/Makefile NVCC="$nvcc"
}

stand_alone() {
  for module in "$modules"/*.so; do
    [ "$(nm -D --defined-only --format=just-symbols "$module")" = tutti_module_entry ]
  done
  for module in "$modules"/*.so ./*.so; do
    readelf --dynamic --dyn-syms --wide "$module" > needs
    [ "$(grep -cE 'NEEDED.*tutti|UND tutti' needs)" = 0 ]
  done
}

examples_conform() {
  tutti verify ./halving_doubling.so ./int8_all_reduce.so
  tutti verify ./fused_rmsnorm.so --param hidden=8
}

# Prints the fenced blocks of one language. usage: blocks LANGUAGE [PAGE]
blocks() {
  awk -v fence="\`\`\`$1" '$0 == fence {on = 1; next} /^```/ {on = 0} on' "$root/docs/${2:-writing-a-module}.md"
}

guide_works() {
  blocks c > star.c
  blocks cpp > spread.cpp
  blocks sh | grep -v -e ^nvcc -e ^bin2c | sh -ex
  TUTTI_MODULE_PATH=$work/star.so TUTTI_ALGORITHM=star tutti run -n 3 ./sum | grep "by star/bulk"
}

guide_kernels_compile() {
  blocks cuda > star.cu
  blocks sh | grep -e ^nvcc -e ^bin2c | sh -ex
  grep -q star_image star_image.c
}

# Without a GPU, its `tutti verify` can only load it.
native_guide_compiles() {
  blocks cuda native-modules > flood.cu
  blocks sh native-modules | grep ^nvcc | sh -ex
  TUTTI_MODULE_PATH=$work/flood.so algorithms | grep -x "flood f32 all_reduce"
}

# Host ranks run it. With nvcc, its kernel is linked in too.
reduction_guide_works() {
  blocks cpp reductions > moments.hpp
  blocks cuda reductions > moments.cu
  blocks c++ reductions > moments.cpp
  blocks c reductions > variance.c
  blocks sh reductions | tail -n "+$([ -n "$nvcc" ] && echo 1 || echo 4)" | sh -ex > said
  [ "$(grep -c 'mean 1.5, variance 1.25' said)" = 4 ]
  TUTTI_MODULE_PATH=$work/moments.so tutti info | grep 'reduction moments, on values of 3 x f32'
}

# Likewise, and on a machine with a GPU that runs the kernel.
collective_guide_works() {
  blocks cpp collectives > shuffle.hpp
  blocks cuda collectives > shuffle.cu
  blocks c++ collectives > shuffle.cpp
  blocks c collectives > lookup.c
  blocks sh collectives | tail -n "+$([ -n "$nvcc" ] && echo 1 || echo 4)" | sh -ex > said
  grep '2 keys, first 3' said
  grep '4 keys, first 12' said
  if TUTTI_MODULE_PATH=$work/shuffle.so tutti run -n 2 ./lookup 20 > said; then false; fi
  grep -F 'keys[2] is 20, which no rank owns' said
}

algorithms() {
  tutti info --json | python3 -c '
import json, sys
for module in json.load(sys.stdin)["modules"]:
    for variant in module["variants"]:
        print(module["name"], variant["name"], variant["collective"])'
}

removal_is_local() {
  algorithms > all
  for name in alltoallv bruck direct experts hierarchical mesh multicast packet ring shared tree; do
    grep -q "^$name " all
    mv "$modules/$name.so" removed
    algorithms | diff - <(grep -v "^$name " all)
    tutti run -n 2 ./sum
    mv removed "$modules/$name.so"
  done
}

check "the examples build outside the tree with only pkg-config" builds_examples
check "modules export one function and link nothing of Tutti" stand_alone
check "the examples built outside the tree pass their tests" env TEST_EXAMPLES="$work" TEST_EFFORT=light \
  "$build/tests/examples/test_examples"
check "tutti verify accepts the example modules" examples_conform
check "the guide's modules build, verify and run" guide_works
check "the guide's reduction builds and runs" reduction_guide_works
check "the guide's collective builds, runs and verifies" collective_guide_works
if [ -n "$nvcc" ]; then
  check "the guide's kernels compile" guide_kernels_compile
  check "the guide's native module builds and loads" native_guide_compiles
else
  echo "SKIPPED: the guide's native module builds and loads: this build has no nvcc"
  echo "SKIPPED: the guide's kernels compile: this build has no nvcc"
fi
check "removing a module's file removes its algorithms and nothing else" removal_is_local
