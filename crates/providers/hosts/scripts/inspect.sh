# Prints what is known about this host, a fact on each line. It writes nothing.
say() { echo "$*"; }
free_mebibytes() { echo $(($(stat -f -c '%a * %S' "$1") >> 20)); }

for command in flock ip mountpoint sha256sum systemd-run tar timeout; do has $command || say missing $command; done
has iptables || has nft || say missing "iptables or nft"
[ -d /run/systemd/system ] || say missing systemd
say hostname "$(</proc/sys/kernel/hostname)"
say machine-id "$(cat /etc/machine-id 2>/dev/null)"
say architecture "$(uname -m)"
say cpus "$(nproc)"
while read -r name kibibytes _; do
  case $name in
    MemTotal:) say memory $((kibibytes >> 10)) ;;
    SwapTotal:) say swap $((kibibytes >> 10)) ;;
  esac
done </proc/meminfo
# It would come back with the next boot.
! grep -Es '^\s*[^#[:space:]]\S*\s+\S+\s+swap\s' /etc/fstab | grep -qv noauto || say swap 1
say free "$(free_mebibytes /var/lib)"
say free-for-programs "$(free_mebibytes /usr/local)"
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  say cgroups 2 "$(</sys/fs/cgroup/cgroup.controllers)"
else
  say cgroups 1 "$(cd /sys/fs/cgroup && echo *)"
fi
{ grep -hs ' 0A ' /proc/net/tcp{,6} || true; } | while read -r _ address _; do say port $((16#${address#*:})); done
read_third() { say ssh-address "${3:-}"; }
read_third $SSH_CONNECTION
! has ip || ip -o address show | while read -r _ _ _ address _; do say address "${address%/*}"; done
say cluster "$(cluster_trace)"
if ! grep -qs Keelwright /etc/systemd/system/containerd.service; then
  for unit in containerd crio cri-docker; do ! systemctl cat $unit.service &>/dev/null || say runtime $unit; done
  # Docker's package comes like this.
  if ! systemctl cat crio.service &>/dev/null && ! systemctl cat cri-docker.service &>/dev/null &&
    grep -Eqs '^\s*disabled_plugins.*["'\''.]cri["'\'']' /etc/containerd/config.toml; then
    say missing "containerd's CRI plugin, which /etc/containerd/config.toml disables"
  fi
fi

if [ -d "$folder" ]; then
  lock
  say owner "$(owner)"
  say software "$(cat "$folder/software" 2>/dev/null)"
  for file in "$folder"/files/*; do say staged "${file##*/}"; done
  serial=$(latest_step)
  step=$folder/steps/$serial
  if ((serial > 0)); then
    # The unit is asked first, since it writes the status before it ends.
    if systemctl is-active --quiet "keelwright-step-$serial"; then state=running
    elif [ -e "$step/status" ]; then state=$(<"$step/status")
    elif [ -e "$step/started" ]; then state=interrupted
    else state=pending
    fi
    say step "$serial" "$state" $(($(date +%s) - $(stat -c %Y "$step"))) "$(<"$step/task")"
    [[ $state == @(0|running|pending) ]] || { tail -c 8192 "$step/log" | while IFS= read -r line; do say log "$line"; done; } || true
  fi
fi
say time "$(date +%s)"
