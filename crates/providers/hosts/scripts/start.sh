# Usage: IDENTITY SERIAL, with the step's files as a tar archive on standard input
# However often this is repeated, the step runs at most once.
require_owner "$1"
new=$(mktemp -d "$folder/new.XXXXXX")
trap 'rm -rf "$new"' EXIT
tar -x -m -C "$new"
lock
latest=$(latest_step)
step=$folder/steps/$2
if ((latest < $2)); then
  # Only cleaning begins while another step runs.
  systemctl stop "keelwright-step-$latest" 2>/dev/null || true
  mkdir -p "$folder/steps"
  sync -f "$new"
  mv -T "$new" "$step"
  rm -rf "$folder/steps/$((latest - 1))"
elif ((latest > $2)) || [ -e "$step/started" ] || systemctl is-active --quiet "keelwright-step-$2"; then
  exit 0
fi
systemd-run --quiet --collect --unit "keelwright-step-$2" --setenv HOME=/root bash "$step/run" 9<&-
