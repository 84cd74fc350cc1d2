//! A cluster's kubeconfig Secret: made from the cluster's CA, and renewed before its certificate ends or when
//! the endpoint changes.
//!
//! The KubeadmControlPlane owns it, or the Cluster if it has no control plane object.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::{Cluster, SECRET_TYPE};
use keelwright_api::labels;
use keelwright_contract::owners;
use keelwright_contract::secrets::{Purpose, kubeconfig_name};
use keelwright_object::{ApiObject, Kind};
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};
use kube::config::Kubeconfig;

use crate::{Context, Effects, Error, Plan, View, Write, reasons};

const VALIDITY: Duration = Duration::from_hours(365 * 24);
const RENEWAL_MARGIN: Duration = Duration::from_hours(182 * 24);
const KEY: &str = "value";

/// The kubeconfig Secret and the CA Secret of one cluster.
#[derive(Clone, Default)]
pub struct Secrets {
    pub kubeconfig: Option<Secret>,
    pub authority: Option<Secret>,
}

impl Secrets {
    pub async fn observe(cluster: &Cluster, view: &View) -> Result<Self, Error> {
        Ok(Self {
            kubeconfig: view.get(cluster.namespace(), &kubeconfig_name(cluster.name())).await?,
            authority: view.get(cluster.namespace(), &Purpose::Cluster.secret_name(cluster.name())).await?,
        })
    }

    /// Makes, adopts or renews the kubeconfig for the plan's object. One that the user supplied is left alone.
    ///
    /// While the endpoint or the CA Secret is missing this does nothing, and the caller names that wait.
    pub fn plan<K: Kind, A: From<Issue>>(
        &self,
        plan: &mut Plan<K, A>,
        algorithm: KeyAlgorithm,
        context: &Context,
    ) {
        let Some(cluster) = &context.cluster else { return };
        let endpoint = cluster.spec.control_plane_endpoint.authority().map(|name| format!("https://{name}"));
        let (secret, server) = match &self.kubeconfig {
            Some(secret) if secret.type_.as_deref() != Some(SECRET_TYPE) => return,
            Some(secret) => {
                plan.adopt(secret);
                let Some((named, due)) = renewal(secret) else { return };
                // With an external CA the kubeconfig is the user's work, and so is the server that it names.
                let can_sign = self.authority.as_ref().is_some_and(|ca| text(ca, "tls.key").is_some());
                let server = match endpoint {
                    Some(endpoint) if can_sign => endpoint,
                    _ => named.clone(),
                };
                if context.now < due && server == named {
                    return plan.recheck_at(due);
                }
                (secret.clone(), server)
            }
            None => {
                let Some(endpoint) = endpoint else { return };
                (empty_secret(cluster, &plan.object), endpoint)
            }
        };
        let Some(authority) = &self.authority else { return };
        let (Some(certificate), Some(key)) = (text(authority, "tls.crt"), text(authority, "tls.key")) else {
            let message = format!(
                "Secret {} lacks tls.crt or tls.key, so no kubeconfig can be signed. Add them, or supply Secret {}",
                authority.name(),
                secret.name()
            );
            return plan.wait(reasons::CANNOT_SIGN_KUBECONFIG, message);
        };
        let cluster = cluster.name().to_owned();
        let exists = self.kubeconfig.is_some();
        plan.act(
            Issue { secret: Box::new(secret), exists, cluster, server, certificate, key, algorithm }.into(),
        );
    }
}

fn empty_secret(cluster: &Cluster, owner: &impl ApiObject) -> Secret {
    let mut secret = Secret { type_: Some(SECRET_TYPE.into()), ..Secret::default() };
    secret.metadata.namespace = Some(cluster.namespace().into());
    secret.metadata.name = Some(kubeconfig_name(cluster.name()));
    secret.set_label(labels::CLUSTER_NAME, cluster.name());
    owners::set_controller(&mut secret, owner);
    secret
}

fn text(secret: &Secret, key: &str) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok().filter(|text| !text.is_empty())
}

/// When a Secret's certificate ends: a key pair's, or the client certificate in a kubeconfig.
pub fn expiry(secret: &Secret) -> Option<Timestamp> {
    match text(secret, "tls.crt") {
        Some(certificate) => keelwright_pki::expiry(&certificate).ok(),
        None => server_and_expiry(secret).map(|(_, expiry)| expiry),
    }
}

/// The server that a kubeconfig names and when to renew it; `None` if it holds no client certificate.
fn renewal(secret: &Secret) -> Option<(String, Timestamp)> {
    let (server, expiry) = server_and_expiry(secret)?;
    Some((server, expiry.checked_sub(RENEWAL_MARGIN).ok()?))
}

fn server_and_expiry(secret: &Secret) -> Option<(String, Timestamp)> {
    let config = Kubeconfig::from_yaml(&text(secret, KEY)?).ok()?;
    let encoded = config.auth_infos.into_iter().find_map(|user| user.auth_info?.client_certificate_data)?;
    let certificate = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let expiry = keelwright_pki::expiry(&certificate).ok()?;
    Some((config.clusters.into_iter().find_map(|cluster| cluster.cluster?.server)?, expiry))
}

/// The action that signs a new administrator's certificate and stores the kubeconfig.
#[derive(Clone, PartialEq)]
pub struct Issue {
    secret: Box<Secret>,
    exists: bool,
    cluster: String,
    server: String,
    certificate: String,
    key: String,
    algorithm: KeyAlgorithm,
}

impl Issue {
    pub async fn run(self, effects: &Effects) -> Result<(), Error> {
        let write = effects.compute(move || self.write()).await?;
        match write.map_err(Error::other)? {
            Some(write) => effects.write(&write).await,
            None => Ok(()),
        }
    }

    fn write(&self) -> Result<Option<Write>, keelwright_pki::Error> {
        let administrator = Authority::load(&self.certificate, &self.key)?.issue(&Leaf {
            common_name: "kubernetes-admin",
            organizations: &["system:masters"],
            hosts: &[],
            usage: Usage::Client,
            algorithm: self.algorithm,
            validity: VALIDITY,
        })?;
        let user = format!("{}-admin", self.cluster);
        let config =
            keelwright_pki::kubeconfig(&self.cluster, &self.server, &self.certificate, &user, &administrator);
        let fill = |secret: &mut Secret| {
            secret
                .data
                .get_or_insert_default()
                .insert(KEY.into(), ByteString(format!("{config:#}\n").into()));
        };
        if self.exists {
            return Ok(Write::update(&*self.secret, fill));
        }
        let mut secret = (*self.secret).clone();
        fill(&mut secret);
        Ok(Some(Write::create(&secret)))
    }
}

impl fmt::Display for Issue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.exists { "renew" } else { "create" };
        write!(f, "{verb} the kubeconfig in Secret {}", self.secret.key())
    }
}

/// Shows no field, because one is the CA's key.
impl fmt::Debug for Issue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use keelwright_api::meta::ApiEndpoint;

    use super::*;
    use crate::Step;

    fn authority() -> Secret {
        let authority = Authority::generate("kubernetes", KeyAlgorithm::EcdsaP256, VALIDITY).unwrap();
        let pair = authority.key_pair().clone();
        let data = [("tls.crt", pair.certificate), ("tls.key", pair.key)];
        Secret {
            data: Some(data.map(|(key, pem)| (key.into(), ByteString(pem.into()))).into()),
            ..Secret::default()
        }
    }

    fn plan(secrets: &Secrets, now: Timestamp) -> Plan<Cluster, Issue> {
        plan_for_port(secrets, 6443, now)
    }

    fn plan_for_port(secrets: &Secrets, port: i32, now: Timestamp) -> Plan<Cluster, Issue> {
        let mut cluster = Cluster::new("demo", Default::default());
        cluster.metadata.namespace = Some("ns".into());
        cluster.spec.control_plane_endpoint = ApiEndpoint::new("api.test", port);
        let context = Context::new(&cluster, Some(cluster.clone()), now);
        let mut plan = Plan::new(&cluster, &context);
        secrets.plan(&mut plan, KeyAlgorithm::EcdsaP256, &context);
        plan
    }

    fn only_write(plan: &Plan<Cluster, Issue>) -> Write {
        let [Step::Act(issue)] = plan.steps() else { panic!("{:?}", plan.steps()) };
        issue.write().unwrap().unwrap()
    }

    fn issued() -> Secrets {
        let secrets = Secrets { kubeconfig: None, authority: Some(authority()) };
        let created = only_write(&plan(&secrets, Timestamp::now())).created().unwrap();
        Secrets { kubeconfig: Some(created.parse().unwrap()), ..secrets }
    }

    #[test]
    fn a_kubeconfig_is_left_alone_until_half_its_life_is_over_and_then_renewed() {
        let secrets = issued();
        let (server, due) = renewal(secrets.kubeconfig.as_ref().unwrap()).unwrap();
        assert_eq!(server, "https://api.test:6443");

        let fresh = plan(&secrets, Timestamp::now());
        assert_eq!((fresh.steps().len(), fresh.recheck()), (0, Some(due)));
        let renewed = only_write(&plan(&secrets, due));
        assert_eq!(renewed.to_string(), "update Secret ns/demo-kubeconfig (data.value)");
    }

    #[test]
    fn a_kubeconfig_follows_the_endpoint_unless_the_ca_is_external() {
        let mut secrets = issued();
        let plan = plan_for_port(&secrets, 7443, Timestamp::now());
        let [Step::Act(issue)] = plan.steps() else { panic!("{:?}", plan.steps()) };
        assert_eq!((issue.server.as_str(), issue.exists), ("https://api.test:7443", true));

        secrets.authority.as_mut().unwrap().data.as_mut().unwrap().remove("tls.key");
        let plan = plan_for_port(&secrets, 7443, Timestamp::now());
        assert_eq!((plan.steps().len(), plan.waits().len()), (0, 0));
    }

    #[test]
    fn a_kubeconfig_from_the_user_is_neither_adopted_nor_renewed() {
        let mut secrets = issued();
        let secret = secrets.kubeconfig.as_mut().unwrap();
        (secret.type_, secret.metadata.owner_references) = (Some("Opaque".into()), None);
        assert_eq!(plan(&secrets, Timestamp::MAX).steps(), []);
    }

    #[test]
    fn a_ca_without_its_key_is_named_as_the_blocker() {
        let mut authority = authority();
        authority.data.as_mut().unwrap().remove("tls.key");
        let plan = plan(&Secrets { kubeconfig: None, authority: Some(authority) }, Timestamp::now());
        assert_eq!((plan.steps().len(), plan.waits()[0].reason.as_str()), (0, "CannotSignKubeconfig"));
    }
}
