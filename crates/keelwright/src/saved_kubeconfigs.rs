//! Clusters' kubeconfigs, and the copies that `up` keeps in the local plane's folder.
//!
//! If the plane loses a cluster, the copy is the last way into it. So a copy goes only with its own cluster,
//! which is known by its certificate authority and not by its name.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keelwright_contract::secrets::kubeconfig_name;
use keelwright_local_plane::Plane;
use keelwright_object::{Key, Resource};
use kube::config::Kubeconfig;

use crate::management::Management;
use crate::{files, output};

/// The administrator's kubeconfig, once the cluster has one.
pub(crate) async fn fetch(management: &Management, cluster: &Key) -> Result<Option<String>> {
    let key = Key::new(&cluster.namespace, kubeconfig_name(&cluster.name));
    let Some(secret) = management.get(&Resource::of::<Secret>(), &key).await? else { return Ok(None) };
    let text = secret.field("/data/value").and_then(|ByteString(bytes)| String::from_utf8(bytes).ok());
    text.map(Some).with_context(|| format!("Secret {key} has no kubeconfig under the key `value`"))
}

/// Replaces the cluster's copy in one step. One that leads to another cluster as well is first set aside.
pub(crate) fn save(plane: &Plane, cluster: &Key, kubeconfig: &str) -> Result<PathBuf> {
    let path = path(plane, cluster);
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder(plane).join(&cluster.namespace))?;
        if let Some(old) = fs::read_to_string(&path).ok().filter(|old| !is_same_cluster(old, kubeconfig)) {
            // No cluster has a name with `+` in it.
            let aside =
                path.with_file_name(format!("{}+{:.8}", cluster.name, keelwright_pki::sha256_hex(&old)));
            files::replace(&aside, old.as_bytes())?;
            output::note(format_args!(
                "The earlier kubeconfig of this name leads to another cluster, and is kept as {}",
                aside.display()
            ));
        }
        files::replace(&path, kubeconfig.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// Removes the copy if it leads to the same cluster as `kubeconfig` and to no other.
pub(crate) fn remove(plane: &Plane, cluster: &Key, kubeconfig: &str) -> Result<()> {
    let path = path(plane, cluster);
    if fs::read_to_string(&path).is_ok_and(|saved| is_same_cluster(&saved, kubeconfig)) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        // This fails for a folder that is not empty.
        let _ = fs::remove_dir(folder(plane).join(&cluster.namespace))
            .and_then(|()| fs::remove_dir(folder(plane)));
    }
    Ok(())
}

pub(crate) fn folder(plane: &Plane) -> PathBuf {
    plane.home().join("cluster-kubeconfigs")
}

fn path(plane: &Plane, cluster: &Key) -> PathBuf {
    folder(plane).join(&cluster.namespace).join(&cluster.name)
}

fn is_same_cluster(one: &str, other: &str) -> bool {
    let authorities = |text: &str| {
        let clusters = Kubeconfig::from_yaml(text).ok()?.clusters.into_iter();
        clusters.map(|named| named.cluster?.certificate_authority_data).collect::<Option<Vec<String>>>()
    };
    one == other || authorities(one).is_some_and(|found| Some(found) == authorities(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(authority: &str, port: u16) -> String {
        format!(
            "clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:{port}', certificate-authority-data: {authority}}}}}]"
        )
    }

    #[test]
    fn a_copy_is_replaced_or_removed_only_for_its_own_cluster() {
        let home = tempfile::tempdir().unwrap();
        let (plane, key) = (Plane::at(home.path()), Key::new("ns", "a"));
        let copies = || {
            let files = fs::read_dir(folder(&plane).join("ns")).unwrap();
            let mut texts: Vec<String> =
                files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
            texts.sort();
            texts
        };
        let [first, moved, namesake] = [kubeconfig("AAAA", 1), kubeconfig("AAAA", 2), kubeconfig("BBBB", 2)];
        save(&plane, &key, &first).unwrap();
        save(&plane, &key, &moved).unwrap();
        remove(&plane, &key, &namesake).unwrap();
        assert_eq!(copies(), [moved.as_str()]);

        save(&plane, &key, &namesake).unwrap();
        assert_eq!(copies(), [moved.as_str(), namesake.as_str()]);
        remove(&plane, &key, &namesake).unwrap();
        assert_eq!(copies(), [moved.as_str()]);
    }
}
