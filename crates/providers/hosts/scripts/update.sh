# Brings this node to the version in the settings, and to what the ConfigMap kubeadm-config says.
has_software=${files[kubeadm]:-}
if [ -n "$has_software" ]; then
  rm -f "$folder/software"
  install_program kubeadm
  install_cni_plugins
  install_runtime
  import_images
fi
# The control plane's controller upgrades the add-ons, once every API server is ready for that.
[[ $(kubeadm upgrade node --help) == *$'\naddon '* ]] && skipped=addon || skipped=
kubeadm upgrade node ${skipped:+--skip-phases "$skipped"} ${patches:+--patches "$patches"}
# They are copies of etcd's data and the manifests, and kubeadm never removes them.
rm -rf /etc/kubernetes/tmp/kubeadm-backup-*
if [ -n "$has_software" ]; then
  install_program kubelet
  install_program kubectl
fi
systemctl restart kubelet
record_software
