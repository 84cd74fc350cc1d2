//! The Secret that holds a config's bootstrap data.

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::bootstrap::{Format, KubeadmConfig};
use keelwright_api::cluster::Cluster;
use keelwright_contract::owners;
use keelwright_engine::{Context, Wait};
use keelwright_object::ApiObject;

use crate::{reasons, secrets};

/// On a data Secret: the identity of the KubeadmConfig that made it.
pub(super) const MADE_FOR: &str = "keelwright.io/made-for";

pub(super) fn is_data(secret: &Secret, config: &KubeadmConfig, cluster: &Cluster) -> bool {
    secrets::is_managed(secret, cluster)
        && secrets::bytes(secret, "value").is_some()
        && (owners::controller(secret).is_none() || owners::is_controlled_by(secret, config))
}

pub(super) fn name_is_taken(config: &KubeadmConfig) -> Wait {
    let message = format!(
        "Secret {} holds something else, and the bootstrap data needs its name; rename one of the two",
        config.name()
    );
    Wait::new(reasons::DATA_SECRET_NAME_TAKEN, message)
}

/// The config's data Secret, still without the data.
pub(super) fn data_secret(config: &KubeadmConfig, cluster: &Cluster, context: &Context) -> Secret {
    let mut secret = secrets::managed(cluster, config.name());
    secret.set_annotation(MADE_FOR, &context.identity);
    let format = match config.spec.format {
        Some(Format::Ignition) => "ignition",
        Some(Format::CloudConfig) | None => "cloud-config",
    };
    secrets::set(&mut secret, "format", format);
    secret
}
