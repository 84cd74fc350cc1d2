//! One entry of a `clouds.yaml`. No error here quotes a value from it.

use reqwest::Url;
use serde_json::{Value, json};

use super::Service;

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
    ) -> Result<Self, String> {
        let file = str::from_utf8(clouds_yaml).map_err(|_| "clouds.yaml is not UTF-8")?;
        let file = keelwright_manifest::yaml::parse(file).map_err(|error| match error {
            // The fault may name a key or a tag, which is what an unquoted password can turn into.
            keelwright_manifest::yaml::Error::Read { line, .. } => {
                format!("clouds.yaml is not valid at line {line}")
            }
            keelwright_manifest::yaml::Error::Write(_) => "clouds.yaml is not valid".to_owned(),
        })?;
        let entry = &file["clouds"][name];
        if !entry.is_object() {
            return Err(format!("clouds.yaml has no cloud named {name:?}"));
        }
        Self::of(entry, region, authority).map_err(|cause| format!("cloud {name:?} in clouds.yaml {cause}"))
    }

    fn of(entry: &Value, region: Option<&str>, authority: Option<&[u8]>) -> Result<Self, String> {
        if let Some(field) = ["cert", "key"].into_iter().find(|field| !entry[field].is_null()) {
            return Err(format!("sets {field}, but client certificates are not supported"));
        }
        let auth_url = text(&entry["auth"], &["auth_url"])?.ok_or("has no auth.auth_url")?;
        let mut token_url =
            Service::Identity.root(auth_url).ok_or("has an auth.auth_url that is no HTTP URL")?;
        token_url.set_path(&format!("{}/auth/tokens", token_url.path()));
        let interface =
            text(entry, &["interface", "endpoint_type"])?.unwrap_or("public").trim_end_matches("URL");
        if !matches!(interface, "public" | "internal" | "admin") {
            return Err("has an interface other than public, internal or admin".into());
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

fn login(entry: &Value) -> Result<Value, String> {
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
                credential["name"] = name.ok_or("has no auth.application_credential_id")?.into();
                credential["user"] = named(auth, "user", &["user_id"], &["username"])?;
            }
            let methods = ["application_credential"];
            Ok(json!({ "identity": { "methods": methods, "application_credential": credential } }))
        }
        (Some("v3applicationcredential"), None) => Err("has no auth.application_credential_secret".into()),
        (None | Some("password" | "v3password"), _) => {
            let mut user = named(auth, "user", &["user_id"], &["username"])?;
            user["password"] = text(auth, &["password"])?.ok_or("has no auth.password")?.into();
            let project =
                named(auth, "project", &["project_id", "tenant_id"], &["project_name", "tenant_name"])?;
            let identity = json!({ "methods": ["password"], "password": { "user": user } });
            Ok(json!({ "identity": identity, "scope": { "project": project } }))
        }
        _ => Err("has an auth_type other than password or v3applicationcredential".into()),
    }
}

/// A user or project: by its ID, or by its name and domain.
fn named(auth: &Value, what: &str, ids: &[&str], names: &[&str]) -> Result<Value, String> {
    if let Some(id) = text(auth, ids)? {
        return Ok(json!({ "id": id }));
    }
    let name =
        text(auth, names)?.ok_or_else(|| format!("has neither auth.{} nor auth.{}", ids[0], names[0]))?;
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
fn text<'a>(fields: &'a Value, names: &[&str]) -> Result<Option<&'a str>, String> {
    let set =
        names.iter().map(|name| (name, &fields[name])).find(|(_, value)| !value.is_null() && *value != "");
    set.map(|(name, value)| value.as_str().ok_or_else(|| format!("has a {name} that is not text; quote it")))
        .transpose()
}
