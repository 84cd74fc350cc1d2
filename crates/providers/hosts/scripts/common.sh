# What every script begins with.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
folder=/var/lib/keelwright
export KUBECACHEDIR=$folder/kubectl-cache
# A cluster fills these, and so may other containers on the host.
state_folders=(/var/lib/cni /var/log/pods /var/log/containers)

fail() { echo "$1" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# Held until the script ends. It makes no file, so it works on a full disk.
lock() { exec 9</var/lib; flock 9; }

# Prints the format, the identity and the name of the HostMachine that has taken this host.
owner() { cat "$folder/owner" 2>/dev/null || true; }
is_owned_by() { [[ $(owner) == "1 $1 "* ]]; }
require_owner() { is_owned_by "$1" || fail "it does not belong to this HostMachine"; }

# Prints a file that shows that some cluster runs here, or has left its data.
cluster_trace() {
  local path
  for path in /etc/kubernetes/{kubelet.conf,admin.conf,pki/ca.key} /etc/kubernetes/manifests/* /var/lib/etcd/member \
    /var/lib/kubelet/config.yaml /var/lib/rancher/{k3s,rke2}/agent /var/lib/k0s/pki /var/snap/microk8s/current; do
    [ ! -e "$path" ] || { echo "$path"; return; }
  done
}

# Steps are numbered from 1, and only the latest counts.
latest_step() {
  local step latest=0
  for step in "$folder"/steps/*; do
    ((${step##*/} < latest)) || latest=${step##*/}
  done
  echo "$latest"
}
