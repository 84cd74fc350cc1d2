//! Bootstrap tokens, with which a new node proves itself to the workload cluster.
//!
//! A token is `id.secret`. The ID is public. The secret is stored only in the workload cluster and in the
//! bootstrap data's Secret.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::bootstrap::{KubeadmConfigSpec, is_bootstrap_token};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_client::Scope;
use keelwright_engine::{Effects, Error, Unreachable, View, Wait, Workload, Write};
use keelwright_object::ApiObject;

use super::ConfigPlan;
use crate::{KUBE_SYSTEM, reasons, secrets};

/// The key under which a data Secret repeats the token that we made for it.
pub(super) const DATA_KEY: &str = "token";

const TYPE: &str = "bootstrap.kubernetes.io/token";
const DESCRIPTION: &str = "Made by Keelwright for one Machine or MachinePool to join with";
const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
/// A token is extended when this much of its life is left, which is how long an outage of ours may last.
const MARGIN: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub(super) struct Observed {
    pub(super) secret: Option<Secret>,
    /// The Machine has a Node, although its status may not say so.
    pub(super) has_joined: bool,
}

impl Observed {
    pub(super) async fn read(
        id: &str,
        machine: &Machine,
        cluster: &Cluster,
        view: &View,
    ) -> Result<Result<Self, Unreachable>, Error> {
        let workload = match view.workload(cluster.namespace(), cluster.name()).await? {
            Ok(workload) => workload,
            Err(unreachable) => return Ok(Err(unreachable)),
        };
        let secret = workload.get_among(&scope(), &secret_name(id))?;
        let has_joined = match &machine.spec.provider_id {
            Some(provider_id) => !workload.nodes_with_provider_id(provider_id)?.is_empty(),
            None => false,
        };
        Ok(Ok(Self { secret, has_joined }))
    }
}

pub(super) fn all(workload: &Workload<'_>) -> Result<Vec<Secret>, Error> {
    workload.list(&scope())
}

fn scope() -> Scope {
    Scope { namespace: Some(KUBE_SYSTEM.into()), fields: Some(format!("type={TYPE}")), ..Scope::default() }
}

pub(super) fn find<'a>(tokens: &'a [Secret], id: &str) -> Option<&'a Secret> {
    let name = secret_name(id);
    tokens.iter().find(|secret| secret.name() == name)
}

/// When only `margin` of the token's life is left. `None` if it never expires.
pub(super) fn due(token: &Secret, margin: SignedDuration) -> Option<Timestamp> {
    let expiry: Timestamp = secrets::text(token, "expiration")?.parse().ok()?;
    Some(expiry.saturating_sub(margin).unwrap_or(Timestamp::MIN))
}

pub(super) fn is_ours_to_make(spec: &KubeadmConfigSpec) -> bool {
    let discovery = &spec.join_configuration.discovery;
    discovery.file.is_none() && discovery.bootstrap_token.token.is_none()
}

/// Follows from the config's identity, so that no crash or lost reply leads to a second token.
pub(super) fn own_id(identity: &str) -> String {
    spell(keelwright_pki::sha256(identity).into_iter().take(6).map(u32::from))
}

/// The ID of the token that the data joins with, whoever made it.
pub(super) fn id_in_use(spec: &KubeadmConfigSpec, data: &Secret) -> Option<String> {
    let supplied = spec.join_configuration.discovery.bootstrap_token.token.as_deref();
    Some(secrets::text(data, DATA_KEY).or(supplied)?.split_once('.')?.0.to_owned())
}

/// The whole token, if the workload cluster has it.
pub(super) fn existing(observed: Option<&Result<Observed, Unreachable>>) -> Result<Option<String>, Wait> {
    let secret = match observed {
        Some(Ok(observed)) => observed.secret.as_ref(),
        Some(Err(unreachable)) => return Err(unreachable_for_token(unreachable)),
        None => None,
    };
    Ok(secret.and_then(whole))
}

/// Keeps the data's token valid until the node has joined. A token from the spec is only extended.
pub(super) fn maintain(
    plan: &mut ConfigPlan,
    data: &Secret,
    observed: Option<&Result<Observed, Unreachable>>,
    now: Timestamp,
) {
    let present = match observed {
        None | Some(Ok(Observed { has_joined: true, .. })) => return,
        Some(Ok(observed)) => observed.secret.as_ref(),
        Some(Err(unreachable)) => {
            let wait = unreachable_for_token(unreachable);
            return plan.wait(wait.reason, wait.message);
        }
    };
    let ours = secrets::text(data, DATA_KEY).and_then(|token| token.split_once('.'));
    let Some(present) = present else {
        return match ours {
            Some((id, secret)) => plan.in_workload(Write::create(&token_secret(id, secret, now))),
            None => plan.wait(
                reasons::BOOTSTRAP_TOKEN_MISSING,
                "The workload cluster lacks the token in spec.joinConfiguration.discovery.bootstrapToken.token; \
                 create it there with `kubeadm token create`",
            ),
        };
    };
    keep_alive(plan, present, now);
}

pub(super) fn is_own(token: &Secret) -> bool {
    secrets::text(token, "description") == Some(DESCRIPTION)
}

/// Whether it is our own and has far more life left than we give, as an earlier release's may.
pub(super) fn lasts_too_long(token: &Secret, now: Timestamp) -> bool {
    is_own(token) && due(token, LIFETIME * 2).is_some_and(|time| now < time)
}

/// Gives the token a full lifetime from now, if it has too little left or too much.
pub(super) fn keep_alive(plan: &mut ConfigPlan, token: &Secret, now: Timestamp) {
    match due(token, MARGIN) {
        Some(due) if due <= now || lasts_too_long(token, now) => {
            plan.in_workload(Write::update(token, |secret| extend(secret, now)))
        }
        Some(due) => plan.recheck_at(due),
        None => (),
    }
}

pub(super) fn unreachable_for_token(unreachable: &Unreachable) -> Wait {
    Wait::new(
        reasons::WAITING_FOR_WORKLOAD_CLUSTER,
        format!("A bootstrap token is needed, but {unreachable}"),
    )
}

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

pub(super) fn whole(secret: &Secret) -> Option<String> {
    let token = format!("{}.{}", secrets::text(secret, "token-id")?, secrets::text(secret, "token-secret")?);
    is_bootstrap_token(&token).then_some(token)
}

/// One character of a token's alphabet for each number.
fn spell(numbers: impl Iterator<Item = u32>) -> String {
    numbers.filter_map(|number| char::from_digit(number % 36, 36)).collect()
}

fn token_secret(id: &str, token_secret: &str, now: Timestamp) -> Secret {
    let mut secret = Secret { type_: Some(TYPE.to_owned()), ..Secret::default() };
    secret.metadata.namespace = Some(KUBE_SYSTEM.to_owned());
    secret.metadata.name = Some(secret_name(id));
    for (key, value) in [
        ("token-id", id),
        ("token-secret", token_secret),
        ("usage-bootstrap-signing", "true"),
        ("usage-bootstrap-authentication", "true"),
        ("auth-extra-groups", "system:bootstrappers:kubeadm:default-node-token"),
        ("description", DESCRIPTION),
    ] {
        secrets::set(&mut secret, key, value);
    }
    extend(&mut secret, now);
    secret
}

fn extend(secret: &mut Secret, now: Timestamp) {
    secrets::set(secret, "expiration", format!("{:.0}", now.saturating_add(LIFETIME).unwrap_or(now)));
}

/// The action that gives a token its random secret and puts it into the workload cluster.
pub(crate) struct Create {
    id: String,
    now: Timestamp,
}

impl Create {
    pub(super) fn new(identity: &str, now: Timestamp) -> Self {
        Self { id: own_id(identity), now }
    }

    pub(super) async fn run(self, effects: &Effects) -> Result<(), Error> {
        effects.write_in_workload(&Write::create(&self.generate().map_err(Error::other)?)).await
    }

    pub(super) fn generate(&self) -> Result<Secret, keelwright_pki::Error> {
        // Four bytes for each character, so that all 36 are as good as equally likely.
        let random = keelwright_pki::random_bytes::<64>()?;
        let secret = spell(random.as_chunks().0.iter().copied().map(u32::from_be_bytes));
        Ok(token_secret(&self.id, &secret, self.now))
    }
}

impl fmt::Display for Create {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "create the bootstrap token with ID {} in the workload cluster", self.id)
    }
}
