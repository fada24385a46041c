# shellcheck shell=bash
# Shared by the command's tests, which take the build folder as their argument.
set -u
build=$(cd "$1" && pwd)
tutti=$build/tools/tutti
scratch=$(mktemp -d)
failures=0
trap 'rm -rf "$scratch"; exit $((failures > 0))' EXIT

# verdict NAME STATUS
verdict() {
  if (($2 == 0)); then
    echo "PASSED: $1"
  else
    echo "FAILED: $1"
    tail -n 20 "$scratch/output"
    ((++failures))
  fi
}

# expect NAME EXIT_CODE PATTERN ARGUMENT...: runs tutti, whose output must match the extended regular expression.
expect() {
  local name=$1 code=$2 pattern=$3
  shift 3
  timeout 240 "$tutti" "$@" >"$scratch/output" 2>&1 </dev/null
  [[ $? == "$code" && $(<"$scratch/output") =~ $pattern ]]
  verdict "$name" $?
}

# holds NAME FILE EXPRESSION: a Python expression about the JSON document `d`.
holds() {
  python3 -c 'import json, sys; d = json.load(open(sys.argv[1])); assert eval(sys.argv[2])' "$2" "$3" >"$scratch/output" 2>&1
  verdict "$1" $?
}

# is_svg NAME FILE TEXT
is_svg() {
  python3 -c 'import sys, xml.etree.ElementTree as x; assert sys.argv[2] in "".join(x.parse(sys.argv[1]).getroot().itertext())' \
    "$2" "$3" >"$scratch/output" 2>&1
  verdict "$1" $?
}

# eventually COMMAND...: retries for 20 seconds.
eventually() {
  local deadline=$((SECONDS + 20))
  until "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.05
  done
}
