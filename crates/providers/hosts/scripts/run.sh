# Runs the step in this folder under systemd, and records how it ended.
cd "${0%/*}" || exit
(set -C && : >started) 2>/dev/null || exit 0
sync started .
timeout --kill-after 10 30m bash script </dev/null >log 2>&1
status=$?
case $status in
  0) ;;
  124) echo "It was stopped after 30 minutes." ;;
  *) echo "It ended with status $status." ;;
esac >>log
# It holds the cluster's keys.
rm -rf bootstrap
# A host that has been cleaned has no such folder any more.
echo $status 2>/dev/null >status.new && sync status.new && mv status.new status
