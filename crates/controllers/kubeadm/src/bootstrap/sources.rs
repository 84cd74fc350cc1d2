//! Files and passwords whose content comes from a Secret or a template.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::bootstrap::{
    ContentFormat, Encoding, File, KubeadmConfigSpec, SecretKey, SecretSource, User,
};
use keelwright_api::cluster::Cluster;
use keelwright_api::version::KubernetesVersion;
use keelwright_contract::provider::Missing;
use keelwright_engine::{Error, View, Wait};
use keelwright_go_template::{Dialect, Template};
use keelwright_object::ApiObject;
use serde_json::json;

use crate::{reasons, secrets};

#[derive(Default)]
pub(super) struct Sources {
    pub(super) secrets: BTreeMap<String, Secret>,
    /// The `spec.version` of the cluster's control plane, if a template may want it and there is one.
    pub(super) control_plane_version: Option<Result<String, Missing>>,
}

impl Sources {
    pub(super) async fn observe(
        spec: &KubeadmConfigSpec,
        cluster: &Cluster,
        view: &View,
    ) -> Result<Self, Error> {
        let mut sources = Self::default();
        let of_files = spec.files.iter().filter_map(|file| file.content_from.as_ref());
        let of_users = spec.users.iter().filter_map(|user| user.passwd_from.as_ref());
        for source in of_files.chain(of_users).collect::<Vec<_>>() {
            let secret = view.get(cluster.namespace(), &source.secret.name).await?;
            sources.secrets.extend(secret.map(|secret| (source.secret.name.clone(), secret)));
        }
        if let Some(reference) = &cluster.spec.control_plane_ref
            && spec.files.iter().any(is_template)
        {
            let control_plane = view.provider(cluster.namespace(), reference).await?;
            sources.control_plane_version =
                control_plane.map(|found| found.object.field("/spec/version")).transpose();
        }
        Ok(sources)
    }

    /// The file with its final content inline.
    pub(super) fn file(&self, file: &File) -> Result<File, Wait> {
        let mut file = file.clone();
        if let Some(source) = &file.content_from {
            let bytes = self.value(source)?;
            file.content = Some(match (str::from_utf8(bytes), file.encoding) {
                (Ok(text), _) => text.to_owned(),
                // YAML carries only text, so other bytes travel as base64.
                (Err(_), None | Some(Encoding::Gzip)) if !is_template(&file) => {
                    file.encoding = Some(file.encoding.map_or(Encoding::Base64, |_| Encoding::GzipBase64));
                    BASE64_STANDARD.encode(bytes)
                }
                (Err(_), _) => return Err(not_text(source)),
            });
        }
        if is_template(&file) {
            file.content = Some(self.render(&file)?);
        }
        Ok(file)
    }

    /// The user with any password hash inline.
    pub(super) fn user(&self, user: &User) -> Result<User, Wait> {
        let mut user = user.clone();
        if let Some(source) = &user.passwd_from {
            let hash = str::from_utf8(self.value(source)?).map_err(|_| not_text(source))?;
            // A hash made with `mkpasswd > file` ends in a newline, which `useradd` refuses.
            user.passwd = Some(hash.trim_end().to_owned());
        }
        Ok(user)
    }

    fn value(&self, source: &SecretSource) -> Result<&[u8], Wait> {
        let SecretKey { name, key } = &source.secret;
        let waiting =
            |problem: String| Wait::new(reasons::WAITING_FOR_SECRET, format!("Secret {name} {problem}"));
        let secret = self.secrets.get(name).ok_or_else(|| waiting("does not exist".to_owned()))?;
        secrets::bytes(secret, key).ok_or_else(|| waiting(format!("has no key {key}")))
    }

    fn render(&self, file: &File) -> Result<String, Wait> {
        let variables = match &self.control_plane_version {
            None => json!({}),
            Some(Err(missing)) => return Err(Wait::new(reasons::WAITING_FOR_CONTROL_PLANE, missing)),
            Some(Ok(version)) => {
                let version =
                    KubernetesVersion::parse(version).map_or(version.clone(), |parsed| parsed.to_string());
                json!({ "controlPlane": { "version": version } })
            }
        };
        let parsed = Template::parse(file.content.as_deref().unwrap_or_default(), Dialect::GO);
        parsed.and_then(|template| template.render(&variables)).map_err(|error| {
            let cause = match &file.content_from {
                // Other faults can quote the template.
                Some(source) if !error.fault.is_limit() => {
                    format!("check the Go template in Secret {}, line {}", source.secret.name, error.line)
                }
                _ => error.to_string(),
            };
            Wait::new(
                reasons::INVALID_CONFIGURATION,
                format!("The file {} cannot be rendered: {cause}", file.path),
            )
        })
    }
}

pub(super) fn is_template(file: &File) -> bool {
    file.content_format == Some(ContentFormat::Template)
}

fn not_text(source: &SecretSource) -> Wait {
    let SecretKey { name, key } = &source.secret;
    Wait::new(reasons::INVALID_CONFIGURATION, format!("The key {key} of Secret {name} must hold UTF-8 text"))
}
