#!/bin/bash
# Turns a container of the node image into a host with systemd and cloud-init, and boots it.
# /packages has Debian's packages as tar files, and /seed has the data of the NoCloud source.
set -euo pipefail

for package in /packages/*.tar; do busybox tar -xf "$package" -C /; done
# What their maintainer scripts would have done.
touch /etc/shadow /etc/gshadow
ln -sf nc.openbsd /usr/bin/nc
rm -rf /etc/init.d

# The host's disks and settings stay as they are, and no other source of data is looked for.
cat >/etc/cloud/cloud.cfg.d/99-container.cfg <<END
datasource_list: [NoCloud]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
locale: false
users: []
END
for unit in systemd-{sysctl,binfmt,modules-load,pstore,random-seed,remount-fs,firstboot}.service getty.target; do
  ln -sf /dev/null "/etc/systemd/system/$unit"
done
mkdir -p /var/lib/cloud/seed
cp -r /seed /var/lib/cloud/seed/nocloud

cat >/etc/systemd/system/kubelet.service <<END
[Unit]
StartLimitIntervalSec=0
[Service]
ExecStart=/etc/node-services/kubelet
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
END
/usr/bin/systemctl --root / enable kubelet cloud-init-{main,local,network} cloud-config cloud-final

# The image's own start-up prepares the cgroups, the network and containerd. Recent systemd must be told to accept cgroup v1.
init="rm /usr/local/bin/systemctl; exec /usr/lib/systemd/systemd SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"
exec bash -c "$(sed "s|^exec sleep infinity|$init|" /usr/local/bin/entrypoint)"
