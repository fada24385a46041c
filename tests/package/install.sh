#!/bin/bash
# Installs a build far from its configured prefix, and uses it as a stranger would.
#
# usage: install.sh BUILD_FOLDER
source "$(dirname "$0")/checks.sh"

check 'meson install' meson install -C "$1" --no-rebuild --destdir "$work/moved"
check 'a program and a module build through pkg-config, and run' runs_through_pkg_config "$work/moved"

runs_through_cmake() {
  cmake -G Ninja -S "$root/tests/package/consumer" -B "$work/cmake" -DEXAMPLES="$root/examples" \
    -DCMAKE_PREFIX_PATH="$(dirname "$(find "$work/moved" -type d -name include -print -quit)")"
  cmake --build "$work/cmake"
  TUTTI_MODULE_PATH=$work/cmake TUTTI_ALGORITHM=halving_doubling \
    "$(find "$work/moved" -type f -name tutti)" run -n 2 "$work/cmake/sum" | grep ' 0 wrong sums, by halving_doubling/'
}
check 'a program and a module build through CMake, and run' runs_through_cmake
