//! A cluster's key pairs: three certificate authorities and the key that signs service account tokens.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::bootstrap::{ClusterConfiguration, EncryptionAlgorithm, File};
use keelwright_api::cluster::Cluster;
use keelwright_api::replicas::listed;
use keelwright_contract::key_files::{KeyFiles, key_files};
use keelwright_contract::owners;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::state::Field;
use keelwright_engine::{Context, Effects, Error, Plan, View, Wait, Write, restore};
use keelwright_object::{ApiObject, Kind};
use keelwright_pki::{Authority, KeyAlgorithm, KeyPair};

use crate::{reasons, secrets};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const DEFAULT_VALIDITY_DAYS: u32 = 3650;

/// The owner has begun to generate key pairs.
pub(crate) const GENERATION_BEGUN: Field<bool> = Field::text("key-pairs-begun");

/// The Secrets that exist, among those that were asked for.
#[derive(Clone, Default)]
pub(crate) struct KeyPairs(pub(crate) BTreeMap<Purpose, Secret>);

impl KeyPairs {
    pub(crate) async fn observe(cluster: &Cluster, purposes: &[Purpose], view: &View) -> Result<Self, Error> {
        let mut found = BTreeMap::new();
        for &purpose in purposes {
            let secret = view.get(cluster.namespace(), &purpose.secret_name(cluster.name())).await?;
            found.extend(secret.map(|secret| (purpose, secret)));
        }
        Ok(Self(found))
    }

    /// Throw-away key pairs for every purpose, which spare a preview from reading the real ones.
    pub(crate) fn placeholders() -> Result<Self, String> {
        static PLACEHOLDERS: LazyLock<Result<KeyPairs, String>> = LazyLock::new(|| {
            let authority = Authority::generate("stand-in", KeyAlgorithm::EcdsaP256, Duration::from_hours(1));
            let KeyPair { certificate, key } =
                authority.map_err(|error| error.to_string())?.key_pair().clone();
            let mut secret = Secret::default();
            secrets::set(&mut secret, CERTIFICATE, certificate);
            secrets::set(&mut secret, KEY, key);
            Ok(KeyPairs(Purpose::ALL.map(|purpose| (purpose, secret.clone())).into()))
        });
        PLACEHOLDERS.clone()
    }

    /// Those that Cluster API made, or was told to look after. The others stay the user's.
    pub(crate) fn managed<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Secret> {
        self.0.values().filter(|secret| secrets::is_managed(secret, cluster))
    }

    pub(crate) fn certificate(&self, purpose: Purpose, cluster: &Cluster) -> Result<&str, Wait> {
        self.value(purpose, cluster, CERTIFICATE)
    }

    pub(crate) fn key_pair(&self, purpose: Purpose, cluster: &Cluster) -> Result<KeyPair, Wait> {
        let certificate = self.certificate(purpose, cluster)?.to_owned();
        Ok(KeyPair { certificate, key: self.value(purpose, cluster, KEY)?.to_owned() })
    }

    fn value(&self, purpose: Purpose, cluster: &Cluster, key: &str) -> Result<&str, Wait> {
        let name = purpose.secret_name(cluster.name());
        let secret = self.0.get(&purpose).ok_or_else(|| {
            Wait::new(reasons::CERTIFICATES_UNAVAILABLE, format!("Secret {name} does not exist"))
        })?;
        secrets::text(secret, key).ok_or_else(|| {
            Wait::new(
                reasons::CERTIFICATES_UNAVAILABLE,
                format!("Secret {name} needs PEM text under the key {key}"),
            )
        })
    }

    /// What a control plane machine must have on disk before kubeadm runs. Fails if any of it is unusable.
    pub(crate) fn files(&self, cluster: &Cluster, config: &ClusterConfiguration) -> Result<Vec<File>, Wait> {
        let mut files = Vec::new();
        for KeyFiles { purpose, certificate_path, key_path, is_external } in key_files(config) {
            let certificate = self.certificate(purpose, cluster)?;
            files.push(root_file(certificate_path, "0640", certificate));
            let key = self.value(purpose, cluster, KEY);
            // The cluster's CA may keep its key elsewhere, which kubeadm calls an external CA.
            if key.is_err() && purpose == Purpose::Cluster {
                continue;
            }
            let Some(key_path) = key_path else {
                continue;
            };
            let key = key?;
            if !is_external && purpose != Purpose::ServiceAccount {
                Authority::check(certificate, key).map_err(|error| unusable(purpose, cluster, &error))?;
            }
            files.push(root_file(key_path, "0600", key));
        }
        Ok(files)
    }

    /// The action that makes the missing key pairs; `None` if there are none that we could make.
    ///
    /// `in_use` says that some machine may trust the present ones, so that new ones would split the cluster.
    pub(crate) fn generate_missing(
        &self,
        cluster: &Cluster,
        config: &ClusterConfiguration,
        owner: &impl ApiObject,
        in_use: bool,
    ) -> Result<Option<GenerateKeyPairs>, Wait> {
        let missing = key_files(config).into_iter().filter(|need| !need.is_external).map(|need| need.purpose);
        let blank = |purpose: Purpose| {
            let mut secret = secrets::managed(cluster, &purpose.secret_name(cluster.name()));
            owners::set_controller(&mut secret, owner);
            (purpose, secret)
        };
        let secrets: Vec<_> = missing.filter(|purpose| !self.0.contains_key(purpose)).map(blank).collect();
        if secrets.is_empty() {
            return Ok(None);
        }
        let days = config.ca_certificate_validity_period_days.and_then(|days| u32::try_from(days).ok());
        let validity = Duration::from_hours(24) * days.unwrap_or(DEFAULT_VALIDITY_DAYS);
        let generation = GenerateKeyPairs { secrets, algorithm: algorithm(config), validity };
        if in_use {
            let message = format!(
                "Missing: {}. Cluster {} has had machines, so no key pair is generated for it; \
                 restore what is missing from a backup, or from /etc/kubernetes/pki on a control plane node",
                generation.names(),
                cluster.name()
            );
            return Err(Wait::new(reasons::CERTIFICATES_UNAVAILABLE, message));
        }
        Ok(Some(generation))
    }
}

/// Notes that key pairs are about to be made. If the owner was restored since it last did, those that it made may
/// still be on their way. They may also never have been made, so that wait ends.
pub(crate) fn begin_generation<K: Kind, A>(plan: &mut Plan<K, A>, context: &Context) -> Result<(), Wait> {
    if plan.state(&GENERATION_BEGUN).is_some()
        && let Some(restored_at) = restore::restored_at(&plan.object)
        && let Some(until) = restore::deadline(restored_at, context.now)
    {
        plan.recheck_at(until);
        let message = "It was restored while its key pairs were being made, and not all are back. The missing \
                       ones are generated 10 minutes after the restore";
        return Err(Wait::new(reasons::CERTIFICATES_UNAVAILABLE, message));
    }
    plan.set_state(&GENERATION_BEGUN, &true);
    Ok(())
}

pub(crate) fn unusable(purpose: Purpose, cluster: &Cluster, error: &keelwright_pki::Error) -> Wait {
    Wait::new(
        reasons::CERTIFICATES_UNAVAILABLE,
        format!("Secret {} is unusable: {error}", purpose.secret_name(cluster.name())),
    )
}

pub(crate) fn root_file(path: impl Into<String>, permissions: &str, content: impl Into<String>) -> File {
    File {
        path: path.into(),
        owner: Some("root:root".to_owned()),
        permissions: Some(permissions.to_owned()),
        content: Some(content.into()),
        ..File::default()
    }
}

pub(crate) fn algorithm(config: &ClusterConfiguration) -> KeyAlgorithm {
    match config.encryption_algorithm.unwrap_or_default() {
        EncryptionAlgorithm::Rsa2048 => KeyAlgorithm::Rsa2048,
        EncryptionAlgorithm::Rsa3072 => KeyAlgorithm::Rsa3072,
        EncryptionAlgorithm::Rsa4096 => KeyAlgorithm::Rsa4096,
        EncryptionAlgorithm::EcdsaP256 => KeyAlgorithm::EcdsaP256,
        EncryptionAlgorithm::EcdsaP384 => KeyAlgorithm::EcdsaP384,
    }
}

/// The action that generates key pairs. It only creates Secrets, so it can never replace one.
pub(crate) struct GenerateKeyPairs {
    secrets: Vec<(Purpose, Secret)>,
    algorithm: KeyAlgorithm,
    validity: Duration,
}

impl GenerateKeyPairs {
    pub(crate) fn also_owned_by(&mut self, owner: &impl ApiObject) {
        for (_, secret) in &mut self.secrets {
            owners::add(secret, owner);
        }
    }

    pub(crate) async fn run(self, effects: &Effects) -> Result<(), Error> {
        let generated = effects.compute(move || self.generate()).await?;
        for secret in generated.map_err(Error::other)?.0.values() {
            effects.write(&Write::create(secret)).await?;
        }
        Ok(())
    }

    pub(crate) fn generate(&self) -> Result<KeyPairs, keelwright_pki::Error> {
        let authority =
            |name| Authority::generate(name, self.algorithm, self.validity).map(|ca| ca.key_pair().clone());
        let mut generated = KeyPairs::default();
        for (purpose, mut secret) in self.secrets.iter().cloned() {
            let pair = match purpose {
                Purpose::Cluster => authority("kubernetes")?,
                Purpose::FrontProxy => authority("front-proxy-ca")?,
                Purpose::ServiceAccount => keelwright_pki::service_account_key_pair(self.algorithm)?,
                Purpose::Etcd => authority("etcd-ca")?,
                Purpose::EtcdClient => continue,
            };
            secrets::set(&mut secret, CERTIFICATE, pair.certificate);
            secrets::set(&mut secret, KEY, pair.key);
            generated.0.insert(purpose, secret);
        }
        Ok(generated)
    }

    fn names(&self) -> String {
        listed("Secret", self.secrets.iter().map(|(_, secret)| secret.name()))
    }
}

impl fmt::Display for GenerateKeyPairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "generate key pairs for {}", self.names())
    }
}
