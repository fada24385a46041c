#!/bin/bash
# Includes point only down, and the core names no algorithm.
source "$(dirname "$0")/checks.sh"
cd "$root" || exit

layers=(base device transport exec core bindings/c)
sources=(--include='*.[ch]' --include='*.[ch]pp' --include='*.cu' --include='*.cuh' --exclude-dir=target)
folders='(\.\.|abi|algos|base|bindings|core|device|examples|exec|tests|tools|transport)/'

# usage: includes_only FOLDER [ALLOWED_FOLDER...]
includes_only() {
  local allowed
  allowed=$(IFS='|' && echo "$*")
  test -d "$1"
  ! { grep -rnE "${sources[@]}" "^\s*#\s*include\s*[\"<]$folders" "$1" || true; } | grep -vE "[\"<]($allowed)/[^.]"
}

for i in "${!layers[@]}"; do
  check "${layers[i]} includes only what lies below it" includes_only "${layers[i]}" "${layers[@]:0:i}"
done
check 'abi includes nothing else' includes_only abi
check 'the kit includes nothing that is not installed' includes_only device/kit
check 'modules include only the ABI and the kit' includes_only algos device/kit
for folder in tools examples bindings/{nccl,rust,go,julia}; do
  check "$folder includes only the ABI" includes_only "$folder"
done

names_no_algorithm() {
  local modules
  modules=$(find algos -name module.cpp | cut -d/ -f2 | paste -sd'|')
  [[ -n $modules ]]
  ! grep -rnE "${sources[@]}" "^[^/]*\"($modules)[\"/]" "${layers[@]}"
}
check 'the library names no algorithm' names_no_algorithm

notices_an_upward_include() {
  mkdir "$work/base"
  cd "$work"
  echo '#include "core/communicator.hpp"' >base/planted.cpp
  ! includes_only base
}
check 'an upward include is noticed' notices_an_upward_include
