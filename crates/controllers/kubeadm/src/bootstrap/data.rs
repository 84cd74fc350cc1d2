//! Puts the bootstrap data together: key pairs, the user's files, kubeadm's configuration and its command.

use keelwright_api::bootstrap::{File, Format, KubeadmConfigSpec};
use keelwright_api::cluster::Cluster;
use keelwright_api::version::KubernetesVersion;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::Wait;
use serde_json::Value;

use super::render::to_yaml;
use super::sources::Sources;
use super::{cloud_init, ignition, kubeadm_config};
use crate::key_pairs::{self, KeyPairs, root_file};
use crate::reasons;

/// What fits into a Secret, with room for its other keys.
pub(super) const MAX_BYTES: usize = 1_000_000;

pub(super) struct Inputs<'a> {
    pub(super) spec: &'a KubeadmConfigSpec,
    pub(super) version: KubernetesVersion,
    pub(super) endpoint: String,
    pub(super) cluster: &'a Cluster,
    pub(super) is_control_plane: bool,
    pub(super) key_pairs: &'a KeyPairs,
    pub(super) sources: &'a Sources,
}

impl Inputs<'_> {
    pub(super) fn init(&self) -> Result<String, Wait> {
        let documents = [
            kubeadm_config::cluster(
                &self.spec.cluster_configuration,
                self.cluster,
                &self.endpoint,
                &self.version,
            ),
            kubeadm_config::init(&self.spec.init_configuration),
        ];
        self.assemble("init", "/run/kubeadm/kubeadm.yaml", &documents, None)
    }

    /// `token` is used where the spec has neither a token nor a discovery file.
    pub(super) fn join(&self, token: Option<&str>) -> Result<String, Wait> {
        let authority = self.key_pairs.certificate(Purpose::Cluster, self.cluster)?;
        let hashes = keelwright_pki::public_key_hashes(authority)
            .map_err(|error| key_pairs::unusable(Purpose::Cluster, self.cluster, &error))?;

        let mut join = self.spec.join_configuration.clone();
        let mut discovery_file = None;
        if let Some(file) = &mut join.discovery.file {
            if let Some(kubeconfig) = file.kube_config.take() {
                let kubeconfig = kubeadm_config::discovery_kubeconfig(kubeconfig, &self.endpoint, authority);
                discovery_file = Some(root_file(&file.kube_config_path, "0640", to_yaml(&kubeconfig)?));
            }
        } else {
            let by_token = &mut join.discovery.bootstrap_token;
            by_token.token = by_token.token.take().or(token.map(str::to_owned));
            by_token.api_server_endpoint.get_or_insert_with(|| self.endpoint.clone());
            if by_token.ca_cert_hashes.is_empty() {
                by_token.ca_cert_hashes = hashes;
            }
        }
        let document = kubeadm_config::join(join, self.is_control_plane);
        self.assemble("join", "/run/kubeadm/kubeadm-join-config.yaml", &[document], discovery_file)
    }

    fn assemble(
        &self,
        verb: &str,
        cloud_init_path: &str,
        documents: &[Value],
        extra: Option<File>,
    ) -> Result<String, Wait> {
        let mut spec = self.spec.clone();
        spec.files = if self.is_control_plane {
            self.key_pairs.files(self.cluster, &spec.cluster_configuration)?
        } else {
            Vec::new()
        };
        for file in &self.spec.files {
            spec.files.push(self.sources.file(file)?);
        }
        spec.files.extend(extra);
        let documents: Vec<String> = documents.iter().map(to_yaml).collect::<Result<_, _>>()?;
        let is_ignition = spec.format == Some(Format::Ignition);
        let (path, mode) =
            if is_ignition { (ignition::KUBEADM_CONFIG, "0600") } else { (cloud_init_path, "0640") };
        spec.files.push(root_file(path, mode, format!("---\n{}", documents.join("---\n"))));
        spec.users = spec.users.iter().map(|user| self.sources.user(user)).collect::<Result<_, _>>()?;

        let verbosity = spec.verbosity.map(|level| format!(" --v {level}")).unwrap_or_default();
        let command = format!("kubeadm {verb} --config {path}{verbosity}");
        let data = if is_ignition {
            ignition::document(&spec, &command)?.to_string()
        } else {
            cloud_init::text(spec, &command)?
        };
        if data.len() > MAX_BYTES {
            let message = format!(
                "The bootstrap data exceeds the {MAX_BYTES} bytes that fit a Secret; shorten spec.files"
            );
            return Err(Wait::new(reasons::INVALID_CONFIGURATION, message));
        }
        Ok(data)
    }
}
