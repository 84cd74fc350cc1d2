# Removes the cluster from this host, with all that Keelwright has installed. It can be repeated.
# The record of the owner goes last, and only once nothing else is left.

mounts_below() {
  local path
  while read -r _ path _; do
    printf -v path %b "${path//\\/\\0}"
    [[ $path != "$1"/* ]] || printf '%s\0' "$path"
  done </proc/self/mounts | sort -zr
}

# What is mounted below a folder is a pod's volume, and must not lose its data.
empty() {
  [ -d "$1" ] || return 0
  local real
  real=$(readlink -f "$1")
  mounts_below "$real" | xargs -0r umount || true
  [ -z "$(mounts_below "$real" | tr '\0' ' ')" ] || fail "something is still mounted below $1"
  find "$real" -mindepth 1 -not -path "$real/lost+found*" -delete
}

# Whether something else was using this before the host was taken.
is_shared() { grep -qsxF -- "$1" "$folder/shared"; }

restore_originals() {
  local saved path
  for saved in "$folder"/originals/*; do
    IFS= read -r -d '' path <"$saved/path"
    # A file that has been edited since stays, with the original beside it.
    if [ -e "$path" ] && [ -s "$saved/written" ] && [ "$(sha256sum <"$path")" != "$(<"$saved/written")" ]; then
      path+=.before-keelwright
    fi
    mkdir -p "${path%/*}/"
    cp -afT "$saved/file" "$path"
    rm -rf "$folder/restored"
    mv -T "$saved" "$folder/restored"
  done
}

pod_processes() {
  # In a host that is itself a pod, they cannot be told from the others. Those of kind or k3d are further down.
  grep -qs :/kubepods /proc/1/cgroup || grep -ls :/kubepods /proc/[0-9]*/cgroup | cut -d / -f 3 || true
}

stop_pods() {
  systemctl disable --quiet --now kubelet 2>/dev/null || true
  ! has kubeadm || timeout 2m kubeadm reset phase cleanup-node || true
  for _ in {1..50}; do
    [ -n "$(pod_processes)" ] || return 0
    kill -KILL $(pod_processes) 2>/dev/null || true
    sleep 0.2
  done
  fail "the processes of some pods do not end"
}

clean_network() {
  local device address tables chains='KUBE|CNI'
  ! is_shared cni-rules || chains=KUBE
  if [ -s "$folder/address" ]; then
    ip -o -4 address show to "$(<"$folder/address")/32" | while read -r _ device _ address _; do
      ip address delete "$address" dev "$device"
    done
  fi
  ip route flush proto 211 || true
  for tables in iptables ip6tables; do
    if has $tables-save && [[ $($tables-save 2>/dev/null) == *KUBE-* ]]; then
      $tables-save | grep -vE "(^:|-A |-j |-g )($chains)-|keelwright-pods" | $tables-restore
    fi
  done
  if has nft; then
    for tables in "ip keelwright" "ip kube-proxy" "ip6 kube-proxy"; do nft delete table $tables 2>/dev/null || true; done
  fi
}

# The manifest goes with the pods, so the place of the data is noted first.
sed -n 's/^ *- --data-dir=//p' /etc/kubernetes/manifests/etcd.yaml >>"$folder/etcd-data" 2>/dev/null || true
# kubeadm empties the folders that these files are in.
if [ -s "$folder/kept" ] && [ ! -e "$folder/kept.tar" ]; then
  tar -cPf "$folder/kept.new" --ignore-failed-read --null -T "$folder/kept"
  sync "$folder/kept.new"
  mv "$folder/kept.new" "$folder/kept.tar"
fi
for service in keelwright-{virtual-ip,pod-network}; do systemctl disable --quiet --now $service 2>/dev/null || true; done
stop_pods
if grep -qs Keelwright /etc/systemd/system/containerd.service; then
  systemctl kill --signal KILL containerd 2>/dev/null || true
  systemctl disable --quiet --now containerd
  is_shared /var/lib/containerd || empty /var/lib/containerd
fi
clean_network
while IFS= read -r data; do rm -rf "$data/member"; done <"$folder/etcd-data"
rm -rf /var/lib/etcd/member
for path in /etc/kubernetes /var/lib/kubelet /etc/cni/net.d /run/{kubeadm,cluster-api} "${state_folders[@]}"; do
  is_shared "$path" || empty "$path"
done
rm -rf /var/lib/cni/networks/keelwright
if [ -e "$folder/created" ]; then
  while IFS= read -r -d '' path; do
    [ -L "$path" ] || empty "$path"
    # The bootstrap's commands may have mounted a disk there.
    { [ ! -L "$path" ] && mountpoint -q -- "$path"; } || rm -df -- "$path"
  done <"$folder/created"
fi
if [ -e "$folder/kept.tar" ]; then
  tar -xPf "$folder/kept.tar"
  rm "$folder/kept" "$folder/kept.tar"
fi
restore_originals
systemctl daemon-reload

[ -z "$(cluster_trace)" ] || fail "$(cluster_trace) is still there"
lock
rm -rf "$folder.gone"
mv -T "$folder" "$folder.gone"
rm -rf "$folder.gone"
