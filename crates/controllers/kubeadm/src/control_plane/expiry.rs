//! When a Machine's certificates expire. kubeadm makes them together, so the API server's date holds for all.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use keelwright_api::annotations::CERTIFICATES_EXPIRY;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_client::{Server, ServerError};
use keelwright_contract::DEFAULT_API_PORT;
use keelwright_contract::in_place;
use keelwright_object::ApiObject;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::assessment::{AssessedReplica, Assessment};
use super::drift::{recorded_expiry, renewal_due, validity_days};
use super::observed::Replica;
use super::{ControlPlanePlan, health};
use crate::reasons;

/// On an API server's pod: its `address:port`.
const ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
const DEADLINE: Duration = Duration::from_secs(5);
const RETRY: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Certificate(#[from] keelwright_pki::Error),
    #[error("the port-forward failed: {0}")]
    Forward(#[from] ServerError),
    #[error("the TLS handshake failed: {0}")]
    Handshake(#[from] std::io::Error),
    #[error("it did not answer in time")]
    Late(#[from] tokio::time::error::Elapsed),
}

/// The API server pod to ask, if this Machine's expiry is unknown and could be found out now.
pub(super) fn pod_to_ask<'a>(assessed: &AssessedReplica, pods: &'a [Pod]) -> Option<&'a Pod> {
    let AssessedReplica { replica, .. } = assessed;
    let is_wanted =
        assessed.is_staying() && replica.parts.config.is_some() && recorded_expiry(replica).is_none();
    if !is_wanted || in_place::is_updating(&replica.machine) || !assessed.has(health::API_SERVER_POD) {
        return None;
    }
    let name = health::pod_name("kube-apiserver", replica.node_name()?);
    pods.iter().find(|pod| pod.name() == name)
}

pub(super) async fn read(pod: &Pod, server: &dyn Server, authority: &str) -> Result<Timestamp, Error> {
    let port = pod.annotation(ENDPOINT).and_then(|endpoint| endpoint.rsplit_once(':')?.1.parse().ok());
    let tls = TlsConnector::from(Arc::new(keelwright_pki::client_config(authority, None)?));
    let handshake = async {
        let tunnel = server.port_forward(&pod.key(), port.unwrap_or(DEFAULT_API_PORT)).await?;
        // kubeadm puts this name into every API server's certificate.
        let name = ServerName::try_from("kubernetes").map_err(std::io::Error::other)?;
        Ok::<_, Error>(tls.connect(name, tunnel).await?)
    };
    let stream = tokio::time::timeout(DEADLINE, handshake).await??;
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let encoded = BASE64_STANDARD.encode(leaf.ok_or(keelwright_pki::Error::NoCertificate)?);
    Ok(keelwright_pki::expiry(&format!(
        "-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"
    ))?)
}

/// Keeps what this reconcile has read, where the Machine's controller finds it for `status.certificatesExpiryDate`.
pub(super) fn record(config: &mut KubeadmConfig, assessment: &Assessment, replica: &Replica) {
    if in_place::is_updating(&replica.machine) {
        // kubeadm renews the certificates, so they are read again afterwards.
        config.remove_annotation(CERTIFICATES_EXPIRY);
    } else if let Some(Ok(expiry)) = reading(assessment, replica) {
        config.set_annotation(CERTIFICATES_EXPIRY, expiry.to_string());
    }
}

fn reading<'a>(assessment: &Assessment<'a>, replica: &Replica) -> Option<&'a Result<Timestamp, String>> {
    assessment.workload().ok()?.expiries.get(replica.machine.name())
}

/// Wakes the controller when a Machine falls due, and names what keeps it from knowing.
pub(super) fn watch(plan: &mut ControlPlanePlan, assessment: &Assessment) {
    let Assessment { control_plane, observed, now, .. } = *assessment;
    let validity = validity_days(control_plane);
    if control_plane.spec.rollout.before.certificates_expiry_days.is_some_and(|days| days >= validity) {
        let message = format!(
            "spec.rollout.before.certificatesExpiryDays has no effect unless it is less than the {validity} \
             days for which new certificates last"
        );
        plan.wait(reasons::INVALID_CONFIGURATION, message);
    }
    for replica in &observed.replicas {
        if let Some(due) = renewal_due(control_plane, replica).filter(|due| *due > now) {
            plan.recheck_at(due);
        }
        if let Some(Err(cause)) = reading(assessment, replica) {
            let name = replica.machine.name();
            let message = format!("The API server of Machine {name} does not show its certificate: {cause}");
            plan.wait(reasons::CERTIFICATES_EXPIRY_UNKNOWN, message);
            plan.recheck_in(RETRY);
        }
    }
}
