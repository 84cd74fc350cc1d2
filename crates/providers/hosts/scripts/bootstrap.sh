# Makes a node of this host: installs the programs, runs the bootstrap data, and starts our services.
prepare_kernel() {
  provide_text /etc/modules-load.d/keelwright.conf <<<$'overlay\nbr_netfilter'
  # They may be built in, and kubeadm says so if one is missing.
  modprobe -a overlay br_netfilter 2>/dev/null || true
  provide_text /etc/sysctl.d/90-keelwright.conf <<<'net.ipv4.ip_forward = 1'
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

install_kubelet_unit() {
  systemctl cat kubelet.service &>/dev/null || provide_text /etc/systemd/system/kubelet.service <<END
[Unit]
Description=kubelet, installed by Keelwright
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0
ConditionPathExists=/var/lib/kubelet/config.yaml

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=$(command -v kubelet) --config=/var/lib/kubelet/config.yaml \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \\
  \$KUBELET_KUBEADM_ARGS \$KUBELET_EXTRA_ARGS
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload
  systemctl enable --quiet kubelet
}

# Runs one of the step's scripts as a service, with the step's settings.
start_service() {
  cat "$step/settings" "$step/$1" >"$folder/$1"
  provide_text "/etc/systemd/system/keelwright-$1.service" <<END
[Unit]
Description=Keelwright's $1
After=network-online.target
Wants=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=$(command -v bash) $folder/$1
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload
  systemctl enable --quiet --now "keelwright-$1"
}

let_nodes_see_each_other() {
  local kubectl=(kubectl --kubeconfig /etc/kubernetes/admin.conf) name=keelwright:pod-network
  "${kubectl[@]}" create clusterrole $name --verb get,list,watch --resource nodes
  "${kubectl[@]}" create clusterrolebinding $name --clusterrole $name --group system:nodes
}

for program in kubeadm kubelet kubectl; do install_program $program; done
prepare_kernel
install_cni_plugins
install_runtime
import_images
install_kubelet_unit
record_software

if [ -n "$virtual_ip" ]; then
  echo "$virtual_ip" >"$folder/address"
  # kubeadm init calls the endpoint before there is anything to elect a holder with.
  [ -z "$starts_cluster" ] || cat settings virtual-ip | bash -s hold
fi
mapfile -d '' written_files < <(readlink -mz -- "${written_files[@]}")
will_write "${written_files[@]}"
trap 'has_written "${written_files[@]}"' EXIT
for module in bootcmd write_files runcmd; do (cd / && sh "$step/bootstrap/$module"); done
[ -z "$virtual_ip" ] || start_service virtual-ip
if [ -n "$pod_range" ]; then
  [ -z "$starts_cluster" ] || let_nodes_see_each_other
  start_service pod-network
fi
