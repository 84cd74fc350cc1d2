//! One entry of a `clouds.yaml`. No error here quotes a value from it.

use reqwest::Url;
use serde_json::{Value, json};

use super::Service;

/// Why a Secret does not give usable credentials.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProfileError {
    #[error("it has no key clouds.yaml")]
    NoFile,
    #[error("clouds.yaml is not UTF-8")]
    NotUtf8,
    #[error("clouds.yaml is not valid at line {0}")]
    InvalidLine(usize),
    #[error("clouds.yaml is not valid")]
    Invalid,
    #[error("clouds.yaml has no cloud named {0:?}")]
    NoSuchCloud(String),
    #[error("cloud {name:?} in clouds.yaml {cause}")]
    Entry { name: String, cause: EntryError },
    #[error("cacert holds no PEM certificate")]
    NoCertificate,
    #[error("TLS cannot be set up: {0}")]
    Tls(String),
}

/// What is wrong with one cloud's entry.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EntryError {
    #[error("sets {0}, but client certificates are not supported")]
    ClientCertificate(&'static str),
    #[error("has no auth.{0}")]
    Missing(&'static str),
    #[error("has neither auth.{0} nor auth.{1}")]
    MissingBoth(String, String),
    #[error("has an auth.auth_url that is no HTTP URL")]
    AuthUrl,
    #[error("has an interface other than public, internal or admin")]
    Interface,
    #[error("has an auth_type other than password or v3applicationcredential")]
    AuthType,
    #[error("has a {0} that is not text; quote it")]
    NotText(String),
}

/// All that it takes to sign in. It has no `Debug`, since it holds a secret.
pub(crate) struct Profile {
    pub(super) token_url: Url,
    /// The body of the request for a token.
    pub(super) login: Value,
    pub(super) region: Option<String>,
    pub(super) interface: String,
    pub(super) authority: Option<Vec<u8>>,
    pub(super) verifies: bool,
}

impl Profile {
    /// `region` overrides the file's. The file's own `cacert` names a path, and is never read.
    pub(crate) fn parse(
        clouds_yaml: &[u8],
        name: &str,
        region: Option<&str>,
        authority: Option<&[u8]>,
    ) -> Result<Self, ProfileError> {
        let file = str::from_utf8(clouds_yaml).map_err(|_| ProfileError::NotUtf8)?;
        let file = keelwright_manifest::yaml::parse(file).map_err(|error| match error {
            // The fault may name a key or a tag, which is what an unquoted password can turn into.
            keelwright_manifest::yaml::Error::Read { line, .. } => ProfileError::InvalidLine(line),
            keelwright_manifest::yaml::Error::Write(_) => ProfileError::Invalid,
        })?;
        let entry = &file["clouds"][name];
        if !entry.is_object() {
            return Err(ProfileError::NoSuchCloud(name.to_owned()));
        }
        Self::of(entry, region, authority)
            .map_err(|cause| ProfileError::Entry { name: name.to_owned(), cause })
    }

    fn of(entry: &Value, region: Option<&str>, authority: Option<&[u8]>) -> Result<Self, EntryError> {
        if let Some(field) = ["cert", "key"].into_iter().find(|field| !entry[field].is_null()) {
            return Err(EntryError::ClientCertificate(field));
        }
        let auth_url = text(&entry["auth"], &["auth_url"])?.ok_or(EntryError::Missing("auth_url"))?;
        let mut token_url = Service::Identity.root(auth_url).ok_or(EntryError::AuthUrl)?;
        token_url.set_path(&format!("{}/auth/tokens", token_url.path()));
        let interface =
            text(entry, &["interface", "endpoint_type"])?.unwrap_or("public").trim_end_matches("URL");
        if !matches!(interface, "public" | "internal" | "admin") {
            return Err(EntryError::Interface);
        }
        Ok(Self {
            token_url,
            login: json!({ "auth": login(entry)? }),
            region: region
                .filter(|name| !name.is_empty())
                .or(text(entry, &["region_name"])?)
                .map(str::to_owned),
            interface: interface.to_owned(),
            // The templates in use always have the key, with a blank line if there is no authority.
            authority: authority.filter(|pem| !pem.trim_ascii().is_empty()).map(<[u8]>::to_vec),
            verifies: entry["verify"] != false,
        })
    }

    pub(super) fn digest(&self) -> String {
        let Self { token_url, login, region, interface, authority, verifies } = self;
        let all = json!([token_url.as_str(), login, region, interface, authority, verifies]);
        keelwright_pki::sha256_hex(all.to_string())
    }
}

fn login(entry: &Value) -> Result<Value, EntryError> {
    let auth = &entry["auth"];
    let secret = text(auth, &["application_credential_secret"])?;
    match (text(entry, &["auth_type"])?, secret) {
        // An application credential has its own project, and Keystone refuses a scope beside it.
        (None | Some("v3applicationcredential"), Some(secret)) => {
            let mut credential = json!({ "secret": secret });
            if let Some(id) = text(auth, &["application_credential_id"])? {
                credential["id"] = id.into();
            } else {
                let name = text(auth, &["application_credential_name"])?;
                credential["name"] = name.ok_or(EntryError::Missing("application_credential_id"))?.into();
                credential["user"] = named(auth, "user", &["user_id"], &["username"])?;
            }
            let methods = ["application_credential"];
            Ok(json!({ "identity": { "methods": methods, "application_credential": credential } }))
        }
        (Some("v3applicationcredential"), None) => Err(EntryError::Missing("application_credential_secret")),
        (None | Some("password" | "v3password"), _) => {
            let mut user = named(auth, "user", &["user_id"], &["username"])?;
            user["password"] = text(auth, &["password"])?.ok_or(EntryError::Missing("password"))?.into();
            let project =
                named(auth, "project", &["project_id", "tenant_id"], &["project_name", "tenant_name"])?;
            let identity = json!({ "methods": ["password"], "password": { "user": user } });
            Ok(json!({ "identity": identity, "scope": { "project": project } }))
        }
        _ => Err(EntryError::AuthType),
    }
}

/// A user or project: by its ID, or by its name and domain.
fn named(auth: &Value, what: &str, ids: &[&str], names: &[&str]) -> Result<Value, EntryError> {
    if let Some(id) = text(auth, ids)? {
        return Ok(json!({ "id": id }));
    }
    let name = text(auth, names)?.ok_or_else(|| EntryError::MissingBoth(ids[0].into(), names[0].into()))?;
    for prefix in [&format!("{what}_"), "", "user_", "project_"] {
        for part in ["id", "name"] {
            if let Some(domain) = text(auth, &[&format!("{prefix}domain_{part}")])? {
                return Ok(json!({ "name": name, "domain": { part: domain } }));
            }
        }
    }
    Ok(json!({ "name": name, "domain": { "id": text(auth, &["default_domain"])?.unwrap_or("default") } }))
}

/// The first of these fields that is set. YAML reads `0123` as 83, so guessing at its text would be wrong.
fn text<'a>(fields: &'a Value, names: &[&str]) -> Result<Option<&'a str>, EntryError> {
    let set =
        names.iter().map(|name| (name, &fields[name])).find(|(_, value)| !value.is_null() && *value != "");
    set.map(|(name, value)| value.as_str().ok_or_else(|| EntryError::NotText(name.to_string()))).transpose()
}
