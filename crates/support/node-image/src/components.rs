//! The images that a node's containerd starts with, under the names that kubeadm asks for.
//!
//! They hold only links and wrappers. The large programs stay in the node's `/opt/kube`, which containerd
//! mounts into every container, so a booting node has a few megabytes to import.

use std::io;

use crate::oci::{Layout, Process};
use crate::{TEST_IMAGE, Tree};

pub(crate) const ETCD_WRAPPER: &str = include_str!("../node/etcd.wrapper");
pub(crate) const COREDNS_WRAPPER: &str = include_str!("../node/coredns.wrapper");

/// The Kubernetes programs that run in pods.
pub(crate) const PROGRAMS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];

/// Each version's tags for the add-ons that old and new nodes share during an upgrade. A node cannot pull,
/// so it answers to all of them with its own programs.
pub(crate) const ADD_ON_TAGS: [(&str, &[&str]); 2] =
    [("kube-proxy", &["v1.33.4", "v1.34.3"]), ("coredns", &["v1.12.0", "v1.12.1"])];

/// The output of `kubeadm config images list`.
pub(crate) struct Names(pub(crate) String);

impl Names {
    pub(crate) fn of(&self, component: &str) -> io::Result<&str> {
        let name = self.0.lines().find(|name| name.contains(&format!("/{component}:")));
        name.ok_or_else(|| io::Error::other(format!("kubeadm lists no {component} image")))
    }

    fn with_aliases(&self, component: &str) -> io::Result<Vec<String>> {
        let name = self.of(component)?;
        let repository = name.rsplit_once(':').map_or(name, |(repository, _)| repository);
        let tags = ADD_ON_TAGS.iter().filter(|(add_on, _)| *add_on == component).flat_map(|(_, tags)| *tags);
        let aliases = tags.map(|tag| format!("{repository}:{tag}")).filter(|alias| alias != name);
        Ok(aliases.chain([name.to_owned()]).collect())
    }
}

/// The archive that a node imports. `runtime` is the layer under every image but the sandbox's.
pub(crate) fn archive(names: &Names, node: &Tree, mut runtime: Tree) -> io::Result<Vec<u8>> {
    let mut layout = Layout::default();

    let mut sandbox = Tree::default();
    sandbox.copy("/pause", node, "/usr/bin/catatonit")?;
    let sandbox = layout.layer(&sandbox)?;
    layout.image(names.of("pause")?, &Process { entrypoint: &["/pause", "-P"], arguments: &[] }, &[&sandbox]);

    for program in PROGRAMS {
        runtime.link(format!("/usr/local/bin/{program}"), format!("/opt/kube/{program}"));
    }
    runtime.file("/usr/local/bin/etcd", 0o755, ETCD_WRAPPER);
    runtime.file("/usr/local/bin/coredns", 0o755, COREDNS_WRAPPER);
    let runtime = layout.layer(&runtime)?;
    for component in PROGRAMS.into_iter().chain(["etcd", "coredns"]) {
        for name in names.with_aliases(component)? {
            layout.image(&name, &Process { entrypoint: &[component], arguments: &[] }, &[&runtime]);
        }
    }
    layout.image(TEST_IMAGE, &Process { entrypoint: &[], arguments: &["sh"] }, &[&runtime]);
    layout.into_tar()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn add_ons_also_answer_to_the_other_versions_tags() {
        let names = Names("images.example/kube-proxy:v1.34.3\nimages.example/etcd:3.6.5-0\n".to_owned());
        let proxies = ["images.example/kube-proxy:v1.33.4", "images.example/kube-proxy:v1.34.3"];
        assert_eq!(names.with_aliases("kube-proxy").unwrap(), proxies);
        assert_eq!(names.with_aliases("etcd").unwrap(), ["images.example/etcd:3.6.5-0"]);
        assert_eq!(names.of("pause").unwrap_err().to_string(), "kubeadm lists no pause image");
    }
}
