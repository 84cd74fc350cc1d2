#!/bin/sh
# Usage: run.sh CONTAINER_START_TIME TIMEOUT_SECONDS
# Runs the steps beside this file, at most once however often it is called, and leaves the outcome
# in the file "state". It depends on no controller staying alive.
cd "${0%/*}" || exit
(set -C && echo "v1 started $1" >state) 2>/dev/null || exit 0

timeout --kill-after=10 "$2" sh -c '
  for steps in bootcmd write_files runcmd; do (cd / && sh "$0/$steps") || exit; done' "$PWD" \
  </dev/null >log 2>&1
status=$?
rm -rf files
{ echo "v1 exited $status"; tail -c 16384 log; } >state.new && mv state.new state
