//! The plane's authorities, certificates and kubeconfigs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use keelwright_pki::{Authority, KeyAlgorithm, KeyPair, Leaf, Usage};
use serde_json::json;

use crate::error::{Error, Result};
use crate::home::{self, Home};
use crate::role::Role;

pub(crate) const CA: &str = "ca";
/// etcd admits whoever has a certificate from its authority, so no user of the API server may have one.
pub(crate) const ETCD_CA: &str = "etcd-ca";
pub(crate) const ETCD: &str = "etcd";
pub(crate) const ETCD_CLIENT: &str = "etcd-client";
pub(crate) const API_SERVER: &str = "kube-apiserver";
pub(crate) const SUPERVISOR: &str = "supervisor";
pub(crate) const SERVICE_ACCOUNT: &str = "service-account";

/// The leaves that are kept as files. The API server's comes last: it marks a complete set.
const LEAVES: [&str; 4] = [ETCD, ETCD_CLIENT, SUPERVISOR, API_SERVER];

/// Its keys take no time to generate, and its handshakes are cheap.
const ALGORITHM: KeyAlgorithm = KeyAlgorithm::EcdsaP256;
const LEAF_VALIDITY: Duration = Duration::from_hours(365 * 24);
const AUTHORITY_VALIDITY: Duration = LEAF_VALIDITY.saturating_mul(10);
const RENEW_BEFORE: Duration = Duration::from_hours(90 * 24);

pub(crate) fn kubeconfig(home: &Home, role: Role) -> PathBuf {
    home.pki(role.name(), "kubeconfig")
}

/// Points the API server at the kubeconfig with which it calls webhooks.
pub(crate) fn admission_config(home: &Home) -> PathBuf {
    home.pki("admission", "json")
}

/// Each kubeconfig, the name of the user in it, and that user's certificate.
fn kubeconfigs(home: &Home) -> [(PathBuf, &'static str, Leaf<'static>); 4] {
    let administrator = |path, user| (path, user, administrator(user));
    [
        administrator(home.kubeconfig(), "keelwright-admin"),
        administrator(kubeconfig(home, Role::Controllers), "keelwright-controller"),
        administrator(kubeconfig(home, Role::ControllerManager), "system:kube-controller-manager"),
        // The API server picks the user whose name matches the webhook's host.
        (kubeconfig(home, Role::ApiServer), "*", client(API_SERVER)),
    ]
}

/// Whether everything is there, and far from its expiry.
pub(crate) fn are_current(home: &Home) -> bool {
    let is_current = |name: &&str| load(home, name).is_ok_and(|pair| outlasts(&pair, RENEW_BEFORE));
    [CA, ETCD_CA].iter().chain(&LEAVES).all(is_current)
        && has_service_account_keys(home)
        && kubeconfigs(home).iter().all(|(path, ..)| path.exists())
        // It holds an absolute path, which is wrong once the folder has moved.
        && home::read(&admission_config(home)).is_ok_and(|text| text == Some(admission_settings(home)))
}

/// Marks the credentials as not current until [`issue`] has run to its end.
pub(crate) fn invalidate(home: &Home) -> Result<()> {
    home::remove(&home.pki(API_SERVER, "crt"))
}

/// Issues all leaves and kubeconfigs anew. The authorities stay, and so earlier certificates stay valid.
pub(crate) fn issue(home: &Home, server_url: &str) -> Result<()> {
    invalidate(home)?;
    let (ca, etcd_ca) = (authority(home, CA)?, authority(home, ETCD_CA)?);
    if !has_service_account_keys(home) {
        let (pair, public) =
            (keelwright_pki::service_account_key_pair(ALGORITHM)?, home.pki(SERVICE_ACCOUNT, "pub"));
        // An interruption must not leave the old public key beside the new private one.
        home::remove(&public)?;
        home::write(&home.pki(SERVICE_ACCOUNT, "key"), &pair.key)?;
        home::write(&public, &pair.certificate)?;
    }

    for (path, user, leaf) in kubeconfigs(home) {
        let pair = ca.issue(&leaf)?;
        let config =
            keelwright_pki::kubeconfig("keelwright", server_url, &ca.key_pair().certificate, user, &pair);
        home::write(&path, &format!("{config:#}\n"))?;
    }
    home::write(&admission_config(home), &admission_settings(home))?;
    // etcd is a client too, of its own peer port and of its own JSON gateway.
    save(home, ETCD, &etcd_ca.issue(&server(ETCD, Usage::Both))?)?;
    save(home, ETCD_CLIENT, &etcd_ca.issue(&client(API_SERVER))?)?;
    save(home, SUPERVISOR, &ca.issue(&administrator("keelwright-supervisor"))?)?;
    save(home, API_SERVER, &ca.issue(&server(API_SERVER, Usage::Server))?)
}

fn admission_settings(home: &Home) -> String {
    let api_version = "apiserver.config.k8s.io/v1";
    let configuration = json!({
        "apiVersion": api_version,
        "kind": "WebhookAdmissionConfiguration",
        "kubeConfigFile": kubeconfig(home, Role::ApiServer).to_string_lossy(),
    });
    let plugins = ["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"]
        .map(|name| json!({"name": name, "configuration": configuration}));
    json!({"apiVersion": api_version, "kind": "AdmissionConfiguration", "plugins": plugins}).to_string()
}

pub(crate) fn load(home: &Home, name: &str) -> Result<KeyPair> {
    let read = |path: &Path| std::fs::read_to_string(path).map_err(Error::file("read", path));
    Ok(KeyPair { certificate: read(&home.pki(name, "crt"))?, key: read(&home.pki(name, "key"))? })
}

fn save(home: &Home, name: &str, pair: &KeyPair) -> Result<()> {
    home::write(&home.pki(name, "key"), &pair.key)?;
    home::write(&home.pki(name, "crt"), &pair.certificate)
}

/// Nothing stored in etcd depends on an authority, so one that is lost or old is simply replaced.
fn authority(home: &Home, name: &str) -> Result<Authority> {
    let stored = load(home, name).ok().filter(|pair| outlasts(pair, LEAF_VALIDITY));
    if let Some(authority) = stored.and_then(|pair| Authority::load(&pair.certificate, &pair.key).ok()) {
        return Ok(authority);
    }
    let authority = Authority::generate(&format!("keelwright-{name}"), ALGORITHM, AUTHORITY_VALIDITY)?;
    save(home, name, authority.key_pair())?;
    Ok(authority)
}

fn has_service_account_keys(home: &Home) -> bool {
    ["key", "pub"].iter().all(|extension| home.pki(SERVICE_ACCOUNT, extension).exists())
}

fn outlasts(pair: &KeyPair, period: Duration) -> bool {
    keelwright_pki::expiry(&pair.certificate).is_ok_and(|expiry| expiry > Timestamp::now() + period)
}

fn client(common_name: &str) -> Leaf<'_> {
    Leaf {
        common_name,
        organizations: &[],
        hosts: &[],
        usage: Usage::Client,
        algorithm: ALGORITHM,
        validity: LEAF_VALIDITY,
    }
}

fn administrator(user: &str) -> Leaf<'_> {
    Leaf { organizations: &["system:masters"], ..client(user) }
}

fn server(name: &str, usage: Usage) -> Leaf<'_> {
    Leaf { hosts: &["127.0.0.1", "localhost"], usage, ..client(name) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::home::tests::claimed;

    const URL: &str = "https://127.0.0.1:6443";
    const SOON: Duration = Duration::from_hours(24);

    #[test]
    fn an_expiring_leaf_is_issued_again_by_the_same_authority() {
        let (_folder, home) = claimed();
        issue(&home, URL).unwrap();
        let ca = authority(&home, CA).unwrap();
        for name in LEAVES {
            save(&home, name, &ca.issue(&Leaf { validity: SOON, ..client(name) }).unwrap()).unwrap();
            assert!(!are_current(&home), "{name}");
            issue(&home, URL).unwrap();
            assert!(are_current(&home), "{name}");
        }
        assert_eq!(&load(&home, CA).unwrap(), ca.key_pair());
    }

    #[test]
    fn an_expiring_authority_is_replaced() {
        let (_folder, home) = claimed();
        issue(&home, URL).unwrap();
        save(&home, CA, Authority::generate("old", ALGORITHM, SOON).unwrap().key_pair()).unwrap();
        assert!(!are_current(&home));
        issue(&home, URL).unwrap();
        assert!(are_current(&home));
    }

    #[test]
    fn a_folder_that_moved_gets_its_paths_anew() {
        let (folder, home) = claimed();
        issue(&home, URL).unwrap();
        let moved = Home(folder.path().join("moved"));
        std::fs::rename(&home.0, &moved.0).unwrap();
        assert!(!are_current(&moved));
        issue(&moved, URL).unwrap();
        assert!(are_current(&moved));
    }

    #[test]
    fn the_loss_of_any_file_is_noticed_and_repaired() {
        let (_folder, home) = claimed();
        issue(&home, URL).unwrap();
        let files: Vec<_> =
            home.0.join("pki").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        for file in files.into_iter().chain([home.kubeconfig()]) {
            home::remove(&file).unwrap();
            assert!(!are_current(&home), "{file:?}");
            issue(&home, URL).unwrap();
            assert!(are_current(&home), "{file:?}");
        }
    }
}
