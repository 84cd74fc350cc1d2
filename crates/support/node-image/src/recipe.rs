//! What a node's root file system is made of.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::components::{self, Names};
use crate::{Tree, debian, oci, packages};

/// Raise this when a change to this crate's code, not only to its files and lists, changes the image.
const REVISION: u32 = 1;

const CONTAINERD_CONFIG: &str = include_str!("../node/containerd.toml");
const FILES: [(&str, u32, &str); 6] = [
    ("/usr/local/bin/entrypoint", 0o755, include_str!("../node/entrypoint")),
    ("/usr/local/bin/systemctl", 0o755, include_str!("../node/systemctl")),
    ("/etc/node-services/kubelet", 0o755, include_str!("../node/kubelet.service")),
    ("/etc/node-services/resolver", 0o755, include_str!("../node/resolver.service")),
    ("/etc/containerd/base-spec.json", 0o644, include_str!("../node/base-spec.json")),
    ("/etc/cni/pods.conflist.in", 0o644, include_str!("../node/pods.conflist.in")),
];
const CNI_PLUGINS: [&str; 4] = ["host-local", "loopback", "portmap", "ptp"];

/// Folders on the host.
pub(crate) struct Ingredients {
    pub(crate) debian: PathBuf,
    pub(crate) server: PathBuf,
    pub(crate) node: PathBuf,
    pub(crate) client: PathBuf,
    pub(crate) coredns: PathBuf,
}

/// Changes with the recipe, so that an image from another Keelwright is built again.
pub(crate) fn hash() -> String {
    let files = (FILES, CONTAINERD_CONFIG, components::ETCD_WRAPPER, components::COREDNS_WRAPPER);
    let lists = (packages::SUITE, packages::PACKAGES, debian::APPLETS, CNI_PLUGINS, components::ADD_ON_TAGS);
    oci::sha256(serde_json::json!([REVISION, files, lists]).to_string().as_bytes())
}

pub(crate) fn root(version: &str, from: &Ingredients) -> io::Result<Tree> {
    let debian = debian::full(&from.debian)?;
    let names = image_names(&from.node.join("kubeadm"), version)?;
    let mut root = debian.clone();
    root.remove(|path| path.starts_with("usr/lib/cni") || path.starts_with("usr/bin/etcd"));

    for (path, mode, content) in FILES {
        root.file(path, mode, content);
    }
    root.file("/etc/containerd/config.toml", 0o644, CONTAINERD_CONFIG.replace("@PAUSE@", names.of("pause")?));
    root.link("/etc/node-services/containerd", "/usr/bin/containerd");
    root.folder("/etc/cni/net.d", 0o755);
    root.folder("/etc/kubernetes/manifests", 0o755);
    for plugin in CNI_PLUGINS {
        root.copy(&format!("/opt/cni/bin/{plugin}"), &debian, &format!("/usr/lib/cni/{plugin}"))?;
    }

    for (folder, program) in [(&from.node, "kubeadm"), (&from.node, "kubelet"), (&from.client, "kubectl")] {
        root.program(format!("/usr/local/bin/{program}"), &folder.join(program))?;
    }
    for program in components::PROGRAMS {
        let folder = if program == "kube-proxy" { &from.node } else { &from.server };
        root.program(format!("/opt/kube/{program}"), &folder.join(program))?;
    }
    root.program("/opt/kube/coredns", &from.coredns.join("coredns"))?;
    root.copy("/opt/kube/etcd", &debian, "/usr/bin/etcd")?;
    root.file(
        "/opt/images.tar",
        0o644,
        components::archive(&names, &debian, debian::runtime(&from.debian)?)?,
    );
    Ok(root)
}

fn image_names(kubeadm: &Path, version: &str) -> io::Result<Names> {
    let output =
        Command::new(kubeadm).args(["config", "images", "list", "--kubernetes-version", version]).output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("kubeadm cannot list its images: {}", said.trim())));
    }
    Ok(Names(String::from_utf8_lossy(&output.stdout).into_owned()))
}
