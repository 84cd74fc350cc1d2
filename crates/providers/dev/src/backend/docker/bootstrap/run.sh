#!/bin/sh
# Usage: run.sh CONTAINER_START_TIME TIMEOUT_SECONDS
# Runs the steps beside this file, at most once however often it is called, and leaves the outcome
# in the file "state". It depends on no controller staying alive.
cd "${0%/*}" || exit
(set -C && echo "v1 started $1" >state) 2>/dev/null || exit 0

# kubeadm only says that it timed out, and a node without its API server may never show its pods.
# The kubelet numbers a container's logs by its restarts.
crashes() {
  for folder in /var/log/pods/kube-system_*/*/; do
    restarts=$(ls "$folder" | sed -n 's/\.log$//p' | sort -n | tail -n 1)
    [ "${restarts:-0}" -ge 2 ] || continue
    echo "$(basename "$folder") keeps crashing. Its log ends:"
    tail -n 3 "$folder$restarts.log" | cut -d ' ' -f 4-
  done 2>/dev/null
}
while sleep 5; do crashes >crashes.new && mv crashes.new crashes; done </dev/null >/dev/null 2>&1 &

timeout --kill-after=10 "$2" sh -c '
  for steps in bootcmd write_files runcmd; do (cd / && sh "$0/$steps") || exit; done' "$PWD" \
  </dev/null >log 2>&1
status=$?
kill $!
rm -rf files
{ echo "v1 exited $status"; tail -c 16384 log; crashes; } >state.new && mv state.new state
