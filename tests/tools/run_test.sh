#!/usr/bin/env bash
# shellcheck disable=SC2016  # The ranks expand their own variables.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
export scratch

expect "run gives each rank its place and a token" 0 "2 of 3, local 2, 127.0.0.1:[0-9]+, [0-9a-f]{32}" \
  run -n 3 sh -c 'echo "$TUTTI_RANK of $TUTTI_SIZE, local $TUTTI_LOCAL_RANK, $TUTTI_ROOT, $TUTTI_TOKEN"'
expect "run keeps the job's port from others until rank 0 listens there" 1 "Address already in use" run -n 1 python3 -c \
  'import os, socket; socket.socket().bind(("127.0.0.1", int(os.environ["TUTTI_ROOT"].split(":")[1])))'
TUTTI_TOKEN=chosen expect "run keeps a token that is set" 0 "^chosen$" run -n 1 sh -c 'echo "$TUTTI_TOKEN"'
expect "run leaves the program's options to it" 0 "^-n 5 --nccl -- bench$" run -n 1 printf '%s %s %s %s %s' -n 5 --nccl -- bench
expect "run returns the first failure and stops the rest" 7 "rank 1 exited with code 7" \
  run -n 3 --grace-ms 50 sh -c '[ "$TUTTI_RANK" = 1 ] && exit 7; trap "" TERM; sleep 300'
expect "run lets survivors report" 137 "survivor speaks" \
  run -n 2 sh -c '[ "$TUTTI_RANK" = 1 ] && kill -9 $$; sleep 0.2; echo survivor speaks; exit 1'
expect "run names a missing program" 127 "cannot run $scratch/absent" run -n 1 "$scratch/absent"
expect "run refuses a bad rank count" 2 "--ranks" run -n 0 true

"$tutti" run -n 2 sh -c 'trap "exit 9" TERM; touch "$scratch/up$TUTTI_RANK"; sleep 30 & wait' >"$scratch/output" 2>&1 </dev/null &
eventually test -e "$scratch/up0" -a -e "$scratch/up1"
kill -TERM $!
wait $!
verdict "run passes a signal on" $(($? != 9))

if [[ -e $build/bindings/nccl/libnccl.so.2 && -z ${SANITIZED:-} ]]; then
  expect "run --nccl loads the replacement into the program" 0 "bindings/nccl/libnccl.so" run -n 1 --nccl cat /proc/self/maps
else
  echo "SKIPPED: run --nccl loads the replacement into the program: it is not built, or is built with a sanitizer"
fi

export TUTTI_TOKEN=0123456789abcdef0123456789abcdef
"$tutti" run -n 3 -v --grace-ms 100 "$build/tests/tools/late_rank" 2>"$scratch/job" </dev/null &
job=$!
eventually grep -q TUTTI_ROOT "$scratch/job"
address=$(sed -n 's/.*TUTTI_ROOT=//p' "$scratch/job")
names_late_rank() {
  "$tutti" status "$address" >"$scratch/output" 2>&1 && grep -q "rank 1 holds up ranks 0, 2: it is in no call" "$scratch/output"
}
eventually names_late_rank
verdict "status names the rank that the others wait for" $?
TUTTI_TOKEN=ffffffffffffffffffffffffffffffff expect "status needs the job's token" 2 "token|TOKEN" status "$address" --timeout-ms 300
kill -TERM "$job"
wait "$job"
