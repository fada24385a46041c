#!/usr/bin/env bash
# Delivers recorded size matrices, from the folder TEST_TRACES or from shared/traces beside the checkout.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
traces=${TEST_TRACES:-$(dirname "$0")/../../../shared/traces}

if [[ -n ${SANITIZED:-} && -z ${TEST_LONG:-} ]]; then
  echo "SKIPPED: recorded matrices are delivered exactly: under a sanitizer they need TEST_LONG=1"
  exit
fi
for file in "$traces"/*.csv; do
  if [[ ! -e $file ]]; then
    echo "SKIPPED: recorded matrices are delivered exactly: there are none in $traces"
    continue
  fi
  for channels in 0 1; do
    expect "${file##*/} is delivered exactly with max_channels $channels" 0 "ok ${file##*/}" \
      bench --home host --launch processes --matrix "$file" --max-channels "$channels" --time-ms 0 --timeout-ms 120000
  done
done
