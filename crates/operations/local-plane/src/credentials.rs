//! The plane's authorities, certificates and kubeconfigs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use keelwright_pki::{Authority, KeyAlgorithm, KeyPair, Leaf, Usage};
use serde_json::{Value, json};

use crate::component::Component;
use crate::error::{Error, Result};
use crate::home::{self, Draft, Home};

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
/// How far the clock may be set back before new certificates count as not yet valid.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

pub(crate) fn kubeconfig(home: &Home, component: Component) -> PathBuf {
    home.pki(component.name(), "kubeconfig")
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
        administrator(kubeconfig(home, Component::Controllers), "keelwright-controller"),
        administrator(kubeconfig(home, Component::ControllerManager), "system:kube-controller-manager"),
        // The API server picks the user whose name matches the webhook's host.
        (kubeconfig(home, Component::ApiServer), "*", client(API_SERVER)),
    ]
}

/// Whether everything is there, and far from its expiry.
pub(crate) fn are_current(home: &Home) -> bool {
    expiry(home).is_ok_and(|expiry| expiry > Timestamp::now() + RENEW_BEFORE)
        && has_service_account_keys(home)
        && kubeconfigs(home).iter().all(|(path, ..)| path.exists())
        // It holds an absolute path, which is wrong once the folder has moved.
        && home::read(&admission_config(home)).is_ok_and(|text| text == Some(admission_settings(home)))
}

/// When the first of the certificates ends. Fails if one cannot be used for another reason.
pub(crate) fn expiry(home: &Home) -> Result<Timestamp> {
    let authorities = [CA, ETCD_CA].map(|name| (name, AUTHORITY_VALIDITY));
    let mut earliest = Timestamp::MAX;
    for (name, validity) in authorities.into_iter().chain(LEAVES.map(|name| (name, LEAF_VALIDITY))) {
        let certificate = load(home, name)?.certificate;
        let unusable = |reason| Error::UnusableCertificate { path: home.pki(name, "crt"), reason };
        let expiry = keelwright_pki::expiry(&certificate).map_err(|_| unusable("is damaged"))?;
        if is_from_the_future(expiry, validity) {
            return Err(unusable("is not valid yet"));
        }
        earliest = earliest.min(expiry);
    }
    Ok(earliest)
}

/// Whether it was issued while the clock was ahead.
fn is_from_the_future(expiry: Timestamp, validity: Duration) -> bool {
    expiry > Timestamp::now() + validity + CLOCK_SKEW
}

/// Marks the credentials as not current until [`issue`] has run to its end.
pub(crate) fn invalidate(home: &Home) -> Result<()> {
    home::remove(&home.pki(API_SERVER, "crt"))
}

/// Issues all leaves and kubeconfigs anew. The authorities stay, and so earlier certificates stay valid.
///
/// Nothing is replaced until all is on the disk, so a full one leaves a running plane with what it has.
pub(crate) fn issue(home: &Home, server_url: &str) -> Result<()> {
    let mut drafts = Vec::new();
    let (ca, etcd_ca) = (authority(home, CA, &mut drafts)?, authority(home, ETCD_CA, &mut drafts)?);
    let lacks_service_account_keys = !has_service_account_keys(home);
    if lacks_service_account_keys {
        let pair = keelwright_pki::service_account_key_pair(ALGORITHM)?;
        drafts.push(Draft::new(&home.pki(SERVICE_ACCOUNT, "key"), &pair.key)?);
        drafts.push(Draft::new(&home.pki(SERVICE_ACCOUNT, "pub"), &pair.certificate)?);
    }

    for (path, user, leaf) in kubeconfigs(home) {
        let pair = ca.issue(&leaf)?;
        let mut config =
            keelwright_pki::kubeconfig("keelwright", server_url, &ca.key_pair().certificate, user, &pair);
        if path == home.kubeconfig() {
            config = with_users_edits(&path, config, &mut drafts)?;
        }
        drafts.push(Draft::new(&path, &format!("{config:#}\n"))?);
    }
    drafts.push(Draft::new(&admission_config(home), &admission_settings(home))?);
    // etcd is a client too, of its own peer port and of its own JSON gateway.
    drafts.extend(draft(home, ETCD, &etcd_ca.issue(&server(ETCD, Usage::Both))?)?);
    drafts.extend(draft(home, ETCD_CLIENT, &etcd_ca.issue(&client(API_SERVER))?)?);
    drafts.extend(draft(home, SUPERVISOR, &ca.issue(&administrator("keelwright-supervisor"))?)?);
    drafts.extend(draft(home, API_SERVER, &ca.issue(&server(API_SERVER, Usage::Server))?)?);

    invalidate(home)?;
    if lacks_service_account_keys {
        // An interruption must not leave the old public key beside the new private one.
        home::remove(&home.pki(SERVICE_ACCOUNT, "pub"))?;
    }
    drafts.into_iter().try_for_each(Draft::commit)
}

/// A file that is no kubeconfig any more is kept beside the new one, since it may hold the user's other credentials.
fn with_users_edits(path: &Path, fresh: Value, drafts: &mut Vec<Draft>) -> Result<Value> {
    let stored = home::read(path)?.unwrap_or_default();
    if let Some(renewed) = crate::kubeconfig::renewed(&stored, &fresh) {
        return Ok(renewed);
    }
    drafts.push(Draft::new(&path.with_added_extension("damaged"), &stored)?);
    Ok(fresh)
}

fn admission_settings(home: &Home) -> String {
    let api_version = "apiserver.config.k8s.io/v1";
    let configuration = json!({
        "apiVersion": api_version,
        "kind": "WebhookAdmissionConfiguration",
        "kubeConfigFile": kubeconfig(home, Component::ApiServer).to_string_lossy(),
    });
    let plugins = ["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"]
        .map(|name| json!({"name": name, "configuration": configuration}));
    json!({"apiVersion": api_version, "kind": "AdmissionConfiguration", "plugins": plugins}).to_string()
}

pub(crate) fn load(home: &Home, name: &str) -> Result<KeyPair> {
    let read = |path: &Path| std::fs::read_to_string(path).map_err(Error::file("read", path));
    Ok(KeyPair { certificate: read(&home.pki(name, "crt"))?, key: read(&home.pki(name, "key"))? })
}

fn draft(home: &Home, name: &str, pair: &KeyPair) -> Result<[Draft; 2]> {
    Ok([
        Draft::new(&home.pki(name, "key"), &pair.key)?,
        Draft::new(&home.pki(name, "crt"), &pair.certificate)?,
    ])
}

/// Nothing stored in etcd depends on an authority, so one that is lost, damaged or old is replaced. That revokes
/// every copy of the kubeconfig, which a read that merely fails must not do.
fn authority(home: &Home, name: &str, drafts: &mut Vec<Draft>) -> Result<Authority> {
    let lasts =
        |expiry| expiry > Timestamp::now() + LEAF_VALIDITY && !is_from_the_future(expiry, AUTHORITY_VALIDITY);
    let (certificate, key) = (home::read(&home.pki(name, "crt"))?, home::read(&home.pki(name, "key"))?);
    if let (Some(certificate), Some(key)) = (certificate, key)
        && keelwright_pki::expiry(&certificate).is_ok_and(lasts)
        && let Ok(authority) = Authority::load(&certificate, &key)
    {
        return Ok(authority);
    }
    let authority = Authority::generate(&format!("keelwright-{name}"), ALGORITHM, AUTHORITY_VALIDITY)?;
    drafts.extend(draft(home, name, authority.key_pair())?);
    Ok(authority)
}

/// A look that fails does not count as a loss: new keys would end every service account's tokens.
fn has_service_account_keys(home: &Home) -> bool {
    ["key", "pub"].iter().all(|extension| home.pki(SERVICE_ACCOUNT, extension).try_exists().unwrap_or(true))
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
    use std::collections::BTreeMap;

    use super::*;
    use crate::home::tests::claimed;

    const URL: &str = "https://127.0.0.1:6443";
    const SOON: Duration = Duration::from_hours(24);

    fn save(home: &Home, name: &str, pair: &KeyPair) -> Result<()> {
        draft(home, name, pair)?.into_iter().try_for_each(Draft::commit)
    }

    fn files(home: &Home) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = home.0.join("pki").read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.chain([home.kubeconfig()]).map(|path| (path.clone(), std::fs::read(path).ok())).collect()
    }

    #[test]
    fn a_renewal_that_cannot_be_written_changes_nothing() {
        let (_folder, home) = claimed();
        issue(&home, URL).unwrap();
        save(&home, CA, Authority::generate("old", ALGORITHM, SOON).unwrap().key_pair()).unwrap();
        std::fs::create_dir(home.pki(API_SERVER, "crt.new")).unwrap();
        let before = files(&home);
        issue(&home, URL).unwrap_err();
        assert!(files(&home) == before);
    }

    #[test]
    fn an_authority_that_cannot_be_read_is_not_replaced() {
        let (_folder, home) = claimed();
        issue(&home, URL).unwrap();
        let certificate = home.pki(CA, "crt");
        home::remove(&certificate).unwrap();
        // Unlike a file without permissions, a link to itself cannot be read by root either.
        std::os::unix::fs::symlink(&certificate, &certificate).unwrap();
        let before = files(&home);
        issue(&home, URL).unwrap_err();
        assert!(files(&home) == before);
    }

    #[test]
    fn certificates_from_a_clock_that_was_ahead_are_issued_again() {
        let (_folder, home) = claimed();
        issue(&home, URL).unwrap();
        let ca = Authority::generate("ahead", ALGORITHM, AUTHORITY_VALIDITY + SOON).unwrap();
        let leaf = ca.issue(&Leaf { validity: LEAF_VALIDITY + SOON, ..client(ETCD) }).unwrap();
        for (name, pair) in [(CA, ca.key_pair()), (ETCD, &leaf)] {
            save(&home, name, pair).unwrap();
            assert!(expiry(&home).unwrap_err().to_string().ends_with("is not valid yet"), "{name}");
            issue(&home, URL).unwrap();
            assert!(are_current(&home), "{name}");
        }
    }

    #[test]
    fn a_renewal_keeps_what_the_user_added_to_the_kubeconfig() {
        let (_folder, home) = claimed();
        let stored =
            || keelwright_manifest::yaml::parse(&home::read(&home.kubeconfig()).unwrap().unwrap()).unwrap();
        issue(&home, URL).unwrap();
        let mut edited = stored();
        edited["contexts"][0]["context"]["namespace"] = json!("fleet");
        edited["users"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "other", "user": {"token": "only copy"}}));
        home::write(&home.kubeconfig(), &keelwright_manifest::yaml::to_string(&edited).unwrap()).unwrap();

        issue(&home, "https://127.0.0.1:7443").unwrap();
        let renewed = stored();
        assert_eq!((&renewed["contexts"], &renewed["users"][1]), (&edited["contexts"], &edited["users"][1]));
        assert_ne!(renewed["users"][0], edited["users"][0]);
        assert_eq!(renewed["clusters"][0]["cluster"]["server"], "https://127.0.0.1:7443");

        home::write(&home.kubeconfig(), "users: [only copy").unwrap();
        issue(&home, URL).unwrap();
        assert_eq!(stored()["users"].as_array().unwrap().len(), 1);
        assert_eq!(home::read(&home.0.join("kubeconfig.damaged")).unwrap().unwrap(), "users: [only copy");
    }

    #[test]
    fn an_expiring_leaf_is_issued_again_by_the_same_authority() {
        let (_folder, home) = claimed();
        issue(&home, URL).unwrap();
        let ca = authority(&home, CA, &mut Vec::new()).unwrap();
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
