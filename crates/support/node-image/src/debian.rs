//! Debian root file systems, made by unpacking packages. No maintainer script runs.

use std::io;
use std::path::Path;

use crate::Tree;

/// What no node needs. The etcd server is added again, where pods can see it.
const UNUSED: &str = "usr/share/doc usr/share/info usr/share/lintian usr/share/locale usr/share/man \
    usr/bin/containerd-shim usr/bin/containerd-shim-runc-v1 usr/bin/etcdutl var/run var/lock";

/// Tools that busybox supplies where no package does.
pub(crate) const APPLETS: &str = "awk base64 basename cat chmod chown cmp cp cut date df diff dirname du echo env \
    false find free grep gunzip gzip head hostname httpd id ip kill killall less ln ls mkdir mktemp mv nc \
    netstat nslookup pidof ping printf ps pwd rm sed seq sh sha256sum sleep sort stat sysctl tail tar tee \
    test timeout top touch tr true uname uniq vi wc wget which xargs";

/// Enough for busybox, for kube-proxy's iptables, and for the Kubernetes programs, which need glibc's loader.
const RUNTIME_PACKAGES: &str = "base-files busybox iptables libc6 libmnl0 libnetfilter-conntrack3 libnfnetlink0 libnftnl11 libxtables12 netbase";

/// The root of a node: every package in `folder`.
pub(crate) fn full(folder: &Path) -> io::Result<Tree> {
    let mut packages = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    packages.sort();
    let mut root = install(packages)?;
    root.link("/usr/bin/sh", "dash");
    root.file("/etc/ssl/certs/ca-certificates.crt", 0o644, root.concatenate("/usr/share/ca-certificates")?);
    Ok(root)
}

/// The root that the images inside a node share.
pub(crate) fn runtime(folder: &Path) -> io::Result<Tree> {
    install(RUNTIME_PACKAGES.split_whitespace().map(|name| folder.join(format!("{name}.tar"))))
}

fn install(packages: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<Tree> {
    let mut root = Tree::default();
    for package in packages {
        root.unpack(package.as_ref())?;
    }
    root.remove(|path| {
        UNUSED.split_whitespace().any(|unused| path.starts_with(unused))
            || path.iter().any(|part| part == "gconv")
    });

    // What the maintainer scripts would have done.
    root.file("/etc/passwd", 0o644, "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    root.file("/etc/group", 0o644, "root:x:0:\nnogroup:x:65534:\n");
    root.link("/var/run", "/run");
    for family in ["iptables", "ip6tables"] {
        for suffix in ["", "-save", "-restore"] {
            root.link(format!("/usr/sbin/{family}{suffix}"), "xtables-nft-multi");
        }
    }
    for applet in APPLETS.split_whitespace() {
        let path = format!("/usr/bin/{applet}");
        if !root.contains(&path) {
            root.link(path, "busybox");
        }
    }
    Ok(root)
}
