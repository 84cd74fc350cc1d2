# Usage: KUBEADM_CONFIGURATION PATH...
# Prints files, each as its name and its content in base64. It leaves nothing behind on the host.
set -euo pipefail
shopt -s nullglob
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
manifests=/etc/kubernetes/manifests
show() { [ ! -f "$2" ] || echo "$1 $(base64 -w 0 "$2")"; }

configuration=$1
shift
for path in "$@" /var/lib/kubelet/kubeadm-flags.env /var/lib/keelwright/{address,pod-network}; do show "$path" "$path"; done
[ -n "$configuration" ] || exit 0
for path in $manifests/*; do show "static/$(basename "$path" | tr -c '[:alnum:]._\n-' _)" "$path"; done
echo "defaults $(kubeadm config print init-defaults | base64 -w 0)"

# What kubeadm would write now, into a folder that only these commands see.
export -f show
export configuration manifests
unshare --mount bash -ec '
  mount -t tmpfs none $manifests
  echo "$configuration" >$manifests/.config
  for phase in "control-plane all" "etcd local"; do kubeadm init phase $phase --config $manifests/.config >&2; done
  for path in $manifests/*; do show "expected/${path##*/}" "$path"; done'
