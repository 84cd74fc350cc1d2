//! Clusters' kubeconfigs, and the copies that `up` keeps in the local plane's folder.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keelwright_engine::{Key, Resource};
use keelwright_plane::Plane;

use crate::management::Management;

/// The administrator's kubeconfig, once the cluster has one.
pub(crate) async fn fetch(management: &Management, cluster: &Key) -> Result<Option<String>> {
    let key = Key::new(&cluster.namespace, format!("{}-kubeconfig", cluster.name));
    let Some(secret) = management.get(&Resource::of::<Secret>(), &key).await? else { return Ok(None) };
    let text = secret.field("/data/value").and_then(|ByteString(bytes)| String::from_utf8(bytes).ok());
    text.map(Some).with_context(|| format!("Secret {key} has no kubeconfig under the key `value`"))
}

/// Replaces the cluster's copy in one step, with a file that only its owner can read.
pub(crate) fn save(plane: &Plane, cluster: &Key, kubeconfig: &str) -> Result<PathBuf> {
    let path = path(plane, cluster);
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder(plane).join(&cluster.namespace))?;
        let mut draft = tempfile::NamedTempFile::new_in(folder(plane))?;
        draft.write_all(kubeconfig.as_bytes())?;
        Ok(draft.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

pub(crate) fn remove(plane: &Plane, cluster: &Key) -> Result<()> {
    remove_with(fs::remove_file, path(plane, cluster))
}

pub(crate) fn remove_all(plane: &Plane) -> Result<()> {
    remove_with(fs::remove_dir_all, folder(plane))
}

fn remove_with(remove: fn(PathBuf) -> io::Result<()>, path: PathBuf) -> Result<()> {
    match remove(path.clone()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

fn folder(plane: &Plane) -> PathBuf {
    plane.home().join("cluster-kubeconfigs")
}

fn path(plane: &Plane, cluster: &Key) -> PathBuf {
    folder(plane).join(&cluster.namespace).join(&cluster.name)
}
