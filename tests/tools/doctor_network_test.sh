#!/bin/bash
# tutti doctor on several machines. It runs inside tests/transport/network/with-machines.
source "$(dirname "$0")/common.sh"

report=$scratch/report.json
doctor=(doctor --home host --report "$report" --budget-s 200 --size 128K --only links)
patient=("${doctor[@]}" --timeout-ms 60000)
export TUTTI_TOKEN=the-secret-token

# A program for tutti run, which starts each rank on a machine of its own.
cat >"$scratch/on-machine" <<END
#!/bin/sh
TUTTI_ROOT=192.0.2.1:\${TUTTI_ROOT#*:} exec ip netns exec "machine\$TUTTI_RANK" "$tutti" "\$@"
END
chmod +x "$scratch/on-machine"
on_two=(run -n 2 "$scratch/on-machine")
on_three=(run -n 3 "$scratch/on-machine")

# failures_are NAME KIND TEXT
failures_are() {
  holds "$1" "$report" "[(f['kind'], '$3' in f['text']) for f in d['findings'] if f['severity'] == 'failure'] == [('$2', True)]"
}

expect "doctor passes over TCP, and says that it is slow" 0 "3 machines.*tcp +3 .*Warning: +TCP.*PASSED" \
  "${on_three[@]}" "${patient[@]}" --only links,memory
expect "doctor fails on TCP where RDMA was expected" 1 FAILED "${on_two[@]}" "${patient[@]}" --network rdma
failures_are "it names the link" tcp_instead_of_rdma "between rank 0"
TUTTI_UCX_LIBRARY=$scratch/no-ucx expect "doctor fails without UCX, and names it" 1 "FAIL.*TUTTI_UCX_LIBRARY" \
  "${on_two[@]}" "${patient[@]}"

# From machine 1 to machine 2, 128 KiB now take a tenth of a second: several hundred times as long as on other links.
if tc -n machine1 -batch - <<END; then
qdisc add dev eth0 root handle 1: htb
class add dev eth0 parent 1: classid 1:1 htb rate 10mbit quantum 1514
filter add dev eth0 parent 1: protocol ip u32 match ip dst 192.0.2.3/32 flowid 1:1
END
  expect "doctor fails on one slow link" 1 "between rank 1 .* and rank 2 .* slow" "${on_three[@]}" "${patient[@]}"
  failures_are "it names that link alone" slow_link "link between rank 1"
  expect "doctor names a link that does not finish in time" 1 "The link between rank 1 .* and rank 2" \
    "${on_three[@]}" "${doctor[@]}" --size 4M --timeout-ms 1000 --network tcp
else
  echo "SKIPPED: doctor fails on one slow link: this kernel cannot shape traffic with htb and u32"
fi
