#!/bin/bash
# Newcomers from other machines, with the training example. It runs inside tests/transport/network/with-machines.
# shellcheck disable=SC2016  # The ranks expand their own variables.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
export train=$build/tests/tools/faulty_training TUTTI_TIMEOUT_MS=60000 AWAIT=3
weights=$("$build/examples/train" 30 | grep -o 'weights .*')
all_alike="(of 3: 30 steps, [^,]*, $weights.*){3}"

TUTTI_LOBBY=192.0.2.1:29500,192.0.2.3:29500 LOSE=0 \
  expect "a spare machine finds a job that has lost rank 0, its meeting point and the lobby's first machine" 0 \
  "2 ranks on 2 machines.*step 20: 3 ranks on 3 machines.*$all_alike" run -n 3 sh -c '
    TUTTI_ROOT=192.0.2.1:29400 TUTTI_MACHINE=$TUTTI_RANK ip netns exec "machine$TUTTI_RANK" "$train" 30 && exit
    [ "$TUTTI_RANK" = 0 ] && TUTTI_NEWCOMER=on exec ip netns exec machine3 "$train" 30'

TUTTI_LOBBY=192.0.2.1:29500 expect "a job that has met on loopback takes in another machine" 0 \
  "2 ranks on 1 machines.*3 ranks on 2 machines.*$all_alike" run -n 3 sh -c '
    [ "$TUTTI_RANK" = 2 ] && TUTTI_NEWCOMER=on exec ip netns exec machine1 "$train" 30
    TUTTI_SIZE=2 exec ip netns exec machine0 "$train" 30'
