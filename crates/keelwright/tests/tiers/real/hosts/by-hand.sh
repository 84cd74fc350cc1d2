# Readies a host for kubeadm as its documentation says, with the files in /tmp/files and in other places than ours.
cd /tmp/files
install kubeadm kubelet kubectl runc /usr/bin
tar -xzf containerd.tgz -C /usr
mkdir -p /opt/cni/bin /etc/cni/net.d /etc/containerd
tar -xzf cni.tgz -C /opt/cni/bin
echo 1 >/proc/sys/net/ipv4/ip_forward
cat >/etc/cni/net.d/10-by-hand.conflist <<END
{"cniVersion": "1.0.0", "name": "by-hand", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.244.${HOSTNAME#node}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$(kubeadm config images list --kubernetes-version "$(kubeadm version -o short)" | grep /pause:)"
  cni = {bin_dir = "/opt/cni/bin"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = true}
END
cat >/etc/systemd/system/containerd.service <<'END'
[Service]
Type=notify
ExecStart=/usr/bin/containerd
KillMode=process
Delegate=yes
END
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=/etc/default/kubelet
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=2
END
systemctl daemon-reload
systemctl start containerd
ctr --namespace k8s.io images import images.tar
rm -r /tmp/files
