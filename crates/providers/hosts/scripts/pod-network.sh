# Gives this node's pods their addresses, and routes each other node's pod range to that node.
config=/etc/cni/net.d/99-keelwright.conflist

# The file's name lets a network add-on take precedence.
configure() {
  local device
  read -r _ device _ < <(ip -o address show to "$node_address")
  mkdir -p "${config%/*}"
  cat >"$config.new" <<END
{
  "cniVersion": "1.0.0",
  "name": "keelwright",
  "plugins": [
    {
      "type": "ptp",
      "mtu": $(<"/sys/class/net/$device/mtu"),
      "ipam": {"type": "host-local", "ranges": [[{"subnet": "$1"}]], "routes": [{"dst": "0.0.0.0/0"}]}
    },
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
END
  [ -e $config ] && [ "$(<$config)" = "$(<"$config.new")" ] && rm "$config.new" || mv "$config.new" $config
}

add_rules() {
  if has iptables; then
    local rule=(POSTROUTING -t nat -s "$pod_range" ! -d "$pod_range" -m comment --comment keelwright-pods -j MASQUERADE)
    iptables -C "${rule[@]}" 2>/dev/null || iptables -A "${rule[@]}"
    # Docker and ufw drop all other forwarded packets.
    for side in -s -d; do
      rule=(FORWARD $side "$pod_range" -m comment --comment keelwright-pods -j ACCEPT)
      iptables -C "${rule[@]}" 2>/dev/null || iptables -A "${rule[@]}"
    done
  else
    nft -f - <<END
add table ip keelwright
flush table ip keelwright
add chain ip keelwright postrouting { type nat hook postrouting priority 101; }
add rule ip keelwright postrouting ip saddr $pod_range ip daddr != $pod_range masquerade
END
  fi
}

add_rules
fields='{.type}|{.object.metadata.name}|{.object.spec.podCIDR}|{.object.status.addresses[?(@.type=="InternalIP")].address}{"\n"}'
kubectl --kubeconfig /etc/kubernetes/kubelet.conf get nodes --watch --output-watch-events -o "jsonpath=$fields" |
  while IFS='|' read -r event node range addresses; do
    if [ -z "$range" ]; then continue
    elif [ "$node" = "$node_name" ]; then configure "$range"
    elif [ "$event" = DELETED ]; then ip route delete "$range" proto 211 || true
    else ip route replace "$range" via "${addresses%% *}" proto 211 || echo "Node $node is not on this network segment" >&2
    fi
  done
