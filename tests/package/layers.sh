#!/bin/bash
# Includes point only down, among subfolders too, and each layer keeps to its job.
source "$(dirname "$0")/checks.sh"
cd "$root" || exit

# From the bottom up. Folders on one line may not include each other.
layers=(
  'base'
  'device/kit/abi' 'device/kit/detail' 'device/kit' 'device device/kernels'
  'transport/control transport/topology' 'transport' 'transport/network' 'transport/memory'
  'exec/plan' 'exec/plan/verify' 'exec/progress exec/diagnose' 'exec/program' 'exec'
  'exec/host exec/kernel_v1' 'exec/gpu' 'exec/shared_gpu'
  'core/select' 'core' 'bindings/c' 'bindings/c/inspect'
)
library=(base device transport exec core bindings/c)
sources=(--include='*.[ch]' --include='*.[ch]pp' --include='*.cu' --include='*.cuh' --exclude-dir=target)

# Prints "FILE INCLUDED" for each include of a file of the project, with both paths from the root.
# usage: includes_of FOLDER...
includes_of() {
  local file name
  grep -rE "${sources[@]}" '^\s*#\s*include\s*["<]' "$@" | sed -E 's/:[^"<]*["<]([^">]*).*/ \1/' |
    while read -r file name; do
      if [[ -f ${file%/*}/$name ]]; then
        echo "$file $(realpath --relative-to=. "${file%/*}/$name")"
      elif [[ -f $name ]]; then
        echo "$file $name"
      fi
    done
}

# usage: point_down FOLDER...
point_down() {
  includes_of "$@" >"$work/includes"
  test -s "$work/includes"
  printf '%s\n' "${layers[@]}" | awk '
    function folder(path) { sub("/[^/]*$", "", path); return path }
    NR == FNR { for (i = 1; i <= NF; ++i) level[$i] = NR; next }
    { from = folder($1); to = folder($2) }
    !(from in level) || !(to in level) { print $1 " includes " $2 ", and one of them is in no layer"; bad = 1; next }
    from != to && level[to] >= level[from] { print $1 " includes " $2 ", which is not below it"; bad = 1 }
    END { exit bad }' - "$work/includes"
  tsort "$work/includes" >/dev/null
}
check "the library's includes point only down, and form no cycle" point_down "${library[@]}"

# usage: includes_only FOLDER [ALLOWED_FOLDER...]
includes_only() {
  test -d "$1"
  { includes_of "$1" || true; } >"$work/includes"
  ! grep -vE " ($(IFS='|' && echo "$*"))/" "$work/includes"
}
check 'plans know no device and no transport' includes_only exec/plan base
check 'abi includes nothing else' includes_only abi
check 'the kit includes nothing that is not installed' includes_only device/kit
check 'algos/common includes nothing that is not installed' includes_only algos/common
check 'modules include only the ABI and the kit' includes_only algos device/kit
for folder in tools examples bindings/{nccl,rust,go,julia,python}; do
  check "$folder includes only the ABI" includes_only "$folder"
done

lacks() { ! grep -rnE "${sources[@]}" "$@"; }
modules=$(find algos -name module.cpp | cut -d/ -f2 | paste -sd'|')
check 'the library names no algorithm' lacks "^[^/]*\"(${modules:?})[\"/]" "${library[@]}"
check 'only the policies ask how a GPU is shared' lacks --exclude-dir=shared_gpu 'TUTTI_SHARING_|sharing\(' exec
check 'the C functions reach the executors only through the core' lacks '#include "exec/[a-z_]*(/[a-z_]*)?\.hpp' \
  --exclude-dir=inspect bindings/c

# usage: notices FILE INCLUDED [FILE INCLUDED]
notices() {
  cd "$(mktemp -d -p "$work")"
  while (($# > 0)); do
    mkdir -p "${1%/*}" "${2%/*}"
    echo "#include \"$2\"" >"$1"
    touch "$2"
    shift 2
  done
  local status=0
  (set -e && point_down -- *) >said 2>&1 &
  wait $! || status=$?
  cat said
  ((status != 0)) && grep -qE 'not below it|in no layer|loop' said
}
check 'an upward include is noticed' notices base/a.hpp core/b.hpp
check 'an upward include among subfolders is noticed' notices exec/gpu/a.hpp exec/shared_gpu/b.hpp
check 'a sideways include is noticed' notices transport/control/a.hpp transport/topology/b.hpp
check 'a folder in no layer is noticed' notices exec/new/a.hpp base/b.hpp
check 'a cycle in one folder is noticed' notices core/a.hpp core/b.hpp core/b.hpp core/a.hpp
