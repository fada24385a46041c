#!/usr/bin/env bash
# `tutti run` with programs that recover, and the training example, on pretend machines of two ranks.
# shellcheck disable=SC2016  # The ranks expand their own variables.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
export scratch TMPDIR=$scratch TUTTI_INTERFACE=lo TUTTI_TIMEOUT_MS=60000 train=$build/tests/tools/faulty_training
export shrinks=$build/tests/tools/shrinking_job faults=$build/tests/tools/liblaunch_faults.so
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0
unset TUTTI_RECORD
on_machines='export TUTTI_MACHINE=$((TUTTI_RANK / 2))'

# The example sums in fixed point, so a job that has lost ranks must end as one that never had any to lose.
expect "the example learns its model" 0 "1000 steps, squared error [0-9.]+e-1" run -n 1 "$build/examples/train" 1000
weights=$("$build/examples/train" 30 | grep -o 'weights .*')

# ends_alike NAME RANKS: that many ranks of the latest job have ended with those weights.
ends_alike() {
  [[ $(grep -c "^rank . of $2: 30 steps, .*, $weights$" "$scratch/output") == "$2" ]]
  verdict "$1" $?
}

LOSE=1 AWAIT=6 expect "a job loses a machine and gets it back" 0 \
  "step 0: 6 ranks on 3 machines.*4 ranks on 2 machines.*step 20: 6 ranks on 3 machines" \
  run --elastic -n 6 sh -c "$on_machines"'; exec "$train" 30'
ends_alike "all its ranks end with the same weights" 6
records=$(sed -n 's/^tutti: flight records .* go to //p' "$scratch/output")
expect "its records tell that story" 0 "Ranks? [23]( and 3)? died.*went on with 4 ranks.*grew to 6" report "$records" -o "$scratch/page"

LOSE=0 HOW=uneven AWAIT=6 expect "so it does with rank 0's machine, when the survivors have finished different steps" 0 \
  "rank 0 catches up from step 12.*step 13: 4 ranks on 2 machines.*step 20: 6 ranks on 3 machines" \
  run --elastic -n 6 sh -c "$on_machines"'; exec "$train" 30'
ends_alike "all its ranks end with the same weights too" 6

LOSE=0 AWAIT=3 expect "replacements stop at the limit, and the job goes on" 0 "replacement 1 of at most 1.*without rank" \
  run --elastic --max-replacements 1 -n 4 sh -c "$on_machines"'; exec "$train" 30'
ends_alike "the smaller job ends with the same weights" 3

LOSE=1 expect "replacements that fail are replaced, and do not fail the job" 0 "code 9.*replacement 3 of at most 3" \
  run --elastic -n 3 sh -c "$on_machines"'; [ -n "${TUTTI_NEWCOMER:-}" ] && echo >>"$scratch/tries" && exit 9
    "$train" 30 || exit; until [ "$(cat "$scratch/tries" | wc -l)" = 3 ]; do sleep 0.02; done'
LOSE=1 expect "a replacement that is too late is stopped" 0 "ended before its replacements" \
  run --elastic -n 3 sh -c "$on_machines"'; [ -n "${TUTTI_NEWCOMER:-}" ] && touch "$scratch/late" && exec sleep 300
    "$train" 30 || exit; until [ -e "$scratch/late" ]; do sleep 0.02; done'
LOSE=1 expect "a failure after the last recovery fails the job" 5 "rank 1 exited with code 5" \
  run --elastic --max-replacements 0 -n 3 sh -c "$on_machines"'; "$train" 30 || exit; exit $((TUTTI_RANK * 5))'

expect "a program that does not recover keeps its survivors and its exit code" 7 "code 7.survivor speaks$" \
  run --elastic -n 2 --grace-ms 10 sh -c '[ "$TUTTI_RANK" = 1 ] && echo $$ >"$scratch/gone" && exit 7
    until [ -s "$scratch/gone" ] && ! [ -e "/proc/$(cat "$scratch/gone")" ]; do sleep 0.02; done
    sleep 0.2; echo survivor speaks'

# The survivors outlive the grace, as they would in a long job.
LOSE=1 expect "without --elastic, survivors that recover are left to go on" 137 "outlived.*outlived" \
  run -n 3 --grace-ms 1000 sh -c "$on_machines"'; "$train" 30 || exit; sleep 1.2; echo outlived'
ends_alike "they end with the same weights" 2

# In these, a process that the launcher does not end says so after 20 s.
expect "a shrink does not turn the grace off" 1 "stopping the remaining ranks$" \
  run -n 2 --grace-ms 100 sh -c '"$shrinks" || exit; [ "$TUTTI_RANK" = 0 ] && exit 1; sleep 20; echo was left'
LOSE=1 expect "nor does a recovery, for later failures" 137 "weights.*stopping the remaining ranks$" \
  run -n 3 --grace-ms 1000 sh -c "$on_machines"'; "$train" 30 || exit; [ "$TUTTI_RANK" = 0 ] && exit 1
    sleep 20; echo was left'

expect "survivors are not killed for shrinking before the news of a death, or for a lost notice" 0 "(outlived.*){3}" \
  run --elastic --max-replacements 0 -n 4 --grace-ms 100 sh -c '
    [ "$TUTTI_RANK" = 1 ] && export LD_PRELOAD=$faults DROP=recovered
    "$shrinks" with-a-death || exit; sleep 2.3; echo outlived'

LOSE=1 FORKS=3 LD_PRELOAD=$faults expect "a replacement that cannot be started does not end the job" 0 \
  "without rank 2: cannot start a process" run --elastic -n 3 sh -c "$on_machines"'; exec "$train" 30'
ends_alike "its survivors end with the same weights" 2

first_replacement='[ -n "${TUTTI_NEWCOMER:-}" ] && mkdir "$scratch/$CASE" 2>/dev/null'
CASE=stopped LOSE=1 AWAIT=3 expect "a replacement that stops before it joins is killed and replaced" 0 \
  "killing rank 2.*replacement 2 of.*step 20: 3 ranks" \
  run --elastic -n 3 --grace-ms 100 sh -c "$on_machines; $first_replacement"' && kill -STOP $$; exec "$train" 30'

: >"$scratch/output" # Or the signal may come before the job, on what an earlier one said.
"$tutti" run --elastic -n 2 "$build/examples/train" 1000000 >"$scratch/output" 2>&1 </dev/null &
eventually grep -q "step 0" "$scratch/output"
kill -TERM $!
wait $!
[[ $? == 143 ]] && ! grep -q replacement "$scratch/output"
verdict "a signal ends an elastic job, and nobody is replaced" $?

expect "--elastic turns the recorder on, and says where" 0 "go to $scratch/tutti-records-.{6}.is there$" \
  run --elastic -n 1 sh -c '[ -d "$TUTTI_RECORD" ] && echo is there'
TUTTI_RECORD=$scratch/mine expect "it keeps the user's folder" 0 "go to $scratch/mine.$scratch/mine$" \
  run --elastic -n 1 printenv TUTTI_RECORD
TUTTI_RECORD='' expect "or leaves the recorder off" 0 "^$" run --elastic -n 1 printenv TUTTI_RECORD
TMPDIR=$scratch/absent expect "it names a folder that cannot hold records" 2 "absent.*TUTTI_RECORD" run --elastic -n 1 true
expect "a limit on replacements needs --elastic" 2 "--elastic" run --max-replacements 1 -n 1 true

if [[ ${TEST_LONG:-} == 1 ]]; then
  LOSE=1 HOW=stop AWAIT=3 TUTTI_TIMEOUT_MS=5000 expect "a rank that is stopped is voted out, killed and replaced" 0 \
    "killing rank 2.*step 20: 3 ranks" run --elastic -n 3 --grace-ms 100 sh -c "$on_machines"'; exec "$train" 30'
  ends_alike "that job ends with the same weights" 3
  for event in admitted joining; do
    CASE=$event LOSE=1 AWAIT=3 TUTTI_TIMEOUT_MS=5000 expect "so is a replacement that sticks when it is $event" 0 \
      "killing rank 2.*replacement 2 of.*step 20: 3 ranks" run --elastic -n 3 --grace-ms 100 \
      sh -c "$on_machines; $first_replacement"' && export LD_PRELOAD=$faults STICK=$CASE; exec "$train" 30'
  done
else
  echo "SKIPPED: a stopped rank and a stuck replacement are killed and replaced: needs TEST_LONG=1"
fi
