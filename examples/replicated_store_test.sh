#!/usr/bin/env bash
# Breaks the network under replicated_store, and fails if a write that it has confirmed is lost.
#   replicated_store_test.sh FARWIRE STORE FIRST_PORT [--bug]
# FARWIRE_WIRE chooses the wire.
set -euo pipefail
farwire=$1 store=$2 ports=("$3" $(($3 + 1)) $(($3 + 2)))
shift 3

fabric=$(mktemp -d)
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$fabric"' EXIT
run=("$farwire" run --fabric "$fabric" --devices 2 --iwarp-timeout 500ms --quiet)

fault() {
  echo "fault: $*"
  "$farwire" fault --fabric "$fabric" "$@"
}

# expect ANSWER REQUEST...
expect() {
  local answer=
  echo "${*:2}" >&"${client[1]}"
  read -r -t 50 answer <&"${client[0]}" || true
  echo "${*:2}: $answer"
  [[ $answer == "$1" ]] || { echo "wrong: the answer should be $1" && exit 1; }
}

nodes=(a b c)
for index in 0 1 2; do
  "${run[@]}" --node "${nodes[index]}" -- "$store" serve "${ports[index]}" &
  started+=($!)
done
until (($("$farwire" fault --fabric "$fabric" show 2>&1 | grep -c '1 process') == 3)); do
  kill -0 "${started[@]}"
  sleep 0.05
done
coproc client { exec "${run[@]}" --node client -- "$store" client "${ports[@]}" "$@"; }
started+=($!)
expect 10 set 1 10

# Two replicas are enough, even while one of them loses a rail.
fault partition client c
expect 20 set 1 20
fault port-down a:farwire0
expect 30 set 1 30

# c has missed that write, so a is the only one left that can have it.
fault heal
fault partition b
expect 30 get 1
echo "no write was lost"
