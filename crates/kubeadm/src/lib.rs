//! The kubeadm bootstrap and control plane providers.
