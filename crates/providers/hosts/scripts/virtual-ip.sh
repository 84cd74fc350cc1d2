# Holds the virtual IP on the control plane host that holds a Lease. Each host asks its own API server, so the
# address leaves one that is down or cut off from etcd.
leases=/apis/coordination.k8s.io/v1/namespaces/kube-system/leases
name=keelwright-virtual-ip
# In seconds. A holder that cannot renew keeps the address for longer, so that there is no gap between two holders.
takeover_after=6 give_up_after=12

device() {
  local words
  read -ra words < <(ip -o -4 address show to "$virtual_ip/32")
  ((${#words[@]} > 0)) && echo "${words[1]}" || ip -o -4 route get "$virtual_ip" | sed -E 's/.* dev ([^ ]+).*/\1/'
}

# With the scope link, the address is never the source of other traffic. Resolving it then sends gratuitous ARP.
hold() {
  local device
  device=$(device)
  ip address replace "$virtual_ip/32" scope link dev "$device"
  # The kernel would not ask for an address that it remembers from the last holder.
  ip neighbour delete "$virtual_ip" dev "$device" 2>/dev/null || true
  ip neighbour replace "$virtual_ip" dev "$device" use
}

drop() { ip address delete "$virtual_ip/32" dev "$(device)" 2>/dev/null || true; }

api() {
  local host=$node_address
  [[ $host != *:* ]] || host=[$host]
  kubectl --kubeconfig /etc/kubernetes/admin.conf --server "https://$host:$api_port" --request-timeout 2s "$@"
}

# Usage: lease RESOURCE_VERSION
lease() {
  printf '{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "%s", "resourceVersion": "%s"},
    "spec": {"holderIdentity": "%s", "leaseDurationSeconds": %s, "renewTime": "%s"}}' \
    $name "$1" "$node_name" $takeover_after "$(date -u +%FT%T.%6NZ)"
}

field() { [[ $stored =~ \"$1\":\ ?\"([^\"]*) ]] && echo "${BASH_REMATCH[1]}"; }

[ "${1:-}" != hold ] || { hold; exit; }
set +e
trap drop EXIT
seen= changed=$SECONDS renewed=$SECONDS announced=
while :; do
  if ! stored=$(api get --raw $leases/$name); then
    lease "" | api create --raw $leases -f - &>/dev/null
  else
    resource_version=$(field resourceVersion) holder=$(field holderIdentity)
    [ "$resource_version" = "$seen" ] || seen=$resource_version changed=$SECONDS
    if [ "$holder" != "$node_name" ] && ((SECONDS - changed < takeover_after)); then
      drop
      announced=
    elif lease "$resource_version" | api replace --raw $leases/$name --validate=false -f - >/dev/null; then
      renewed=$SECONDS
      [ -n "$announced" ] && ((SECONDS - announced < 10)) || { hold && announced=$SECONDS; }
    fi
  fi
  ((SECONDS - renewed < give_up_after)) || { drop; announced=; }
  sleep 1.5
done
