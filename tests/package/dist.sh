#!/bin/bash
# Builds the last commit again from its release archive, as a Meson subproject; with TEST_LONG=1, from a clone too.
source "$(dirname "$0")/checks.sh"
export CXX=${TEST_QUICK_CXX:-c++}
quick=(--unity=on -Dunity_size=1000 -Doptimization=0 -Ddebug=false)

if ! git -C "$root" rev-parse --verify --quiet HEAD >/dev/null 2>&1; then
  echo 'SKIPPED: meson dist: this is no git checkout'
  exit
fi

make_archive() {
  git clone --quiet "file://$root" "$work/clone"
  meson setup "$work/for_dist" "$work/clone" -Dcuda=disabled -Dtests=disabled
  meson dist -C "$work/for_dist" --no-tests --formats gztar
  cp -r "$root/tests/package/consumer" "$work/consumer"
  mkdir -p "$work/consumer/subprojects/tutti"
  tar -xf "$work"/for_dist/meson-dist/tutti-*.tar.gz --strip-components=1 -C "$work/consumer/subprojects/tutti"
  cp "$root/examples/all_reduce/all_reduce.c" "$work/consumer"
}
check 'meson dist makes an archive' make_archive

runs_as_subproject() {
  meson setup "$work/consumer/build" "$work/consumer" --prefix "$work/from_archive" --wrap-mode=nodownload \
    --force-fallback-for=tutti -Dtutti:cuda=disabled "${quick[@]}"
  ninja -C "$work/consumer/build"
  "$work/consumer/build/sum" | grep ' 0 wrong sums'
}
check 'the archive builds as a subproject, and runs' runs_as_subproject

# usage: survives_its_source SOURCE_FOLDER PREFIX
survives_its_source() {
  meson install -C "$1/build"
  rm -rf "$1"
  runs_through_pkg_config "$2"
}
check 'installed from the archive, it runs without its source' survives_its_source "$work/consumer" "$work/from_archive"

if [[ ${TEST_LONG-} == 1 ]]; then
  check 'a clone configures' meson setup "$work/clone/build" "$work/clone" --prefix "$work/from_clone" \
    -Dcuda=disabled -Dtests=disabled "${quick[@]}"
  check 'installed from a clone, it runs without its source' survives_its_source "$work/clone" "$work/from_clone"
fi
