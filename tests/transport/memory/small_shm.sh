#!/usr/bin/env bash
# Runs a job beside a /dev/shm of 64 MB, as a container has by default (nccl#290).
# shellcheck source-path=SCRIPTDIR
if [[ $1 != --unshared ]]; then
  if ! unshare --map-root-user --mount mount -t tmpfs shm /dev/shm 2>/dev/null; then
    echo "SKIPPED: a /dev/shm of 64 MB: this machine does not let the test make a mount namespace"
    exit 77
  fi
  exec unshare --map-root-user --mount "$0" --unshared "$@"
fi
shift
mount -t tmpfs -o size=64m shm /dev/shm || exit
source "$(dirname "$0")/../../tools/common.sh"

expect "processes all-reduce more than /dev/shm holds, in plain buffers and windows" 0 "plain .* ok.*window.* ok" \
  bench --home host --launch processes -n 2 -s 72M --buffers plain,windows --time-ms 0

# shellcheck disable=SC2016 # The ranks expand their own variables.
expect "a rank is killed once it has mapped shared memory" 137 "" run -n 2 sh -c '
  "$0" bench --home host -s 1M --buffers windows --time-ms 10000 &
  while [ -e /proc/$!/exe ] && ! grep -qE "memfd:tutti|/dev/shm" /proc/$!/maps; do sleep 0.05; done
  [ "$TUTTI_RANK" = 1 ] || kill -9 $!
  wait $!' "$tutti"
! find /dev/shm -mindepth 1 | grep . >"$scratch/output"
verdict "nothing stays in /dev/shm, after SIGKILL too" $?
