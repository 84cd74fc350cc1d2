//! The data that all hosts of a MachinePool boot from.
//!
//! The provider may start a host at any time, so the data always holds a valid token, and follows the spec.
//! Tokens are short-lived and replaced in turn. While a host has yet to join, they are extended instead.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::annotations::REPLICAS_MANAGED_BY;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, MachinePool};
use keelwright_contract::owners;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::{Context, Error, Unreachable, View, Wait, Write};
use keelwright_object::ApiObject;

use super::checks::read_by_kubeadm;
use super::data::Inputs;
use super::data_secret::{data_secret, is_data, name_is_taken};
use super::sources::Sources;
use super::{Action, ConfigPlan, supported_version, token};
use crate::key_pairs::KeyPairs;
use crate::{history, provisioned_endpoint, reasons, secrets};

/// A token gets a successor when this much of its life is left, which is half.
const MARGIN: SignedDuration = SignedDuration::from_secs(450);
/// The key under which the data Secret names the token that it held before.
const PREVIOUS_KEY: &str = "previous-token-id";

pub(super) struct Observed {
    pub(super) pool: MachinePool,
    pub(super) data: Option<Secret>,
    pub(super) key_pairs: KeyPairs,
    pub(super) sources: Sources,
    /// All bootstrap tokens of the workload cluster.
    pub(super) tokens: Result<Vec<Secret>, Unreachable>,
}

impl Observed {
    /// `None` unless a MachinePool owns the config.
    pub(super) async fn read(
        config: &KubeadmConfig,
        cluster: &Cluster,
        view: &View,
    ) -> Result<Option<Self>, Error> {
        let namespace = config.namespace();
        let Some(owner) = owners::name_of::<MachinePool>(config) else { return Ok(None) };
        let Some(pool) = view.get(namespace, &owner).await? else { return Ok(None) };
        Ok(Some(Self {
            pool,
            data: view.get(namespace, config.name()).await?,
            key_pairs: KeyPairs::observe(cluster, &[Purpose::Cluster], view).await?,
            sources: Sources::observe(&config.spec, cluster, view).await?,
            tokens: match view.workload(namespace, cluster.name()).await? {
                Ok(workload) => Ok(token::all(&workload)?),
                Err(unreachable) => Err(unreachable),
            },
        }))
    }
}

/// Gives the name of the data Secret, once there is one. Data that cannot be renewed stays in use.
pub(super) fn plan(
    plan: &mut ConfigPlan,
    cluster: &Cluster,
    observed: &Observed,
    context: &Context,
) -> Result<Option<String>, Wait> {
    let config = &plan.object.clone();
    let Some(data) = &observed.data else {
        let secret = render(plan, cluster, observed, context)?;
        plan.create(secret);
        return Ok(None);
    };
    if !is_data(data, config, cluster) {
        return Err(name_is_taken(config));
    }
    plan.adopt(data);
    match render(plan, cluster, observed, context) {
        Ok(wanted) => plan.update(data, |data| data.data = wanted.data),
        // A rotation is routine, and would otherwise change the status twice.
        Err(wait) if wait.reason == reasons::WAITING_FOR_BOOTSTRAP_TOKEN => {}
        Err(wait) => plan.wait(wait.reason, wait.message),
    }
    Ok(Some(config.name().to_owned()))
}

fn render(
    plan: &mut ConfigPlan,
    cluster: &Cluster,
    observed: &Observed,
    context: &Context,
) -> Result<Secret, Wait> {
    let config = &plan.object.clone();
    let pool = &observed.pool;
    if pool.is_deleting() {
        return Err(Wait::new(
            reasons::OWNER_DELETING,
            format!("MachinePool {} is being deleted", pool.name()),
        ));
    }
    if config.spec.join_configuration.control_plane.is_some() {
        let message = "spec.joinConfiguration.controlPlane is set, but a MachinePool has only workers";
        return Err(Wait::new(reasons::INVALID_CONFIGURATION, message));
    }
    let Some(version) = &pool.spec.template.spec.version else {
        let message = format!("MachinePool {} needs a spec.template.spec.version", pool.name());
        return Err(Wait::new(reasons::INVALID_CONFIGURATION, message));
    };
    let mut spec = config.spec.clone();
    let supplied = spec.join_configuration.discovery.bootstrap_token.token.take();
    let inputs = Inputs {
        spec: &spec,
        version: supported_version(&read_by_kubeadm(&spec, false), Some(version))?,
        endpoint: provisioned_endpoint(cluster)?,
        cluster,
        is_control_plane: false,
        key_pairs: &observed.key_pairs,
        sources: &observed.sources,
    };
    if !history::is_initialized(cluster) {
        let message = format!("The control plane of Cluster {} is not initialized yet", cluster.name());
        return Err(Wait::new(reasons::WAITING_FOR_CONTROL_PLANE_INITIALIZATION, message));
    }
    // First, so that a faulty config gets no token.
    let mut data = inputs.join(None)?;
    let mut secret = data_secret(config, cluster, context);
    if token::is_ours_to_make(&spec) {
        let token = current_token(plan, supplied.as_deref(), observed, context)?;
        data = inputs.join(Some(&token))?;
        if let Some(previous) = previous_id(observed, &token) {
            keep_previous(plan, previous, observed, context.now);
            secrets::set(&mut secret, PREVIOUS_KEY, previous);
        }
        secrets::set(&mut secret, token::DATA_KEY, token);
    }
    secrets::set(&mut secret, "value", data);
    Ok(secret)
}

/// The first token with life enough left: the spec's, the data's, or the successor of the data's.
fn current_token(
    plan: &mut ConfigPlan,
    supplied: Option<&str>,
    observed: &Observed,
    Context { identity, now, .. }: &Context,
) -> Result<String, Wait> {
    let tokens = observed.tokens.as_ref().map_err(token::unreachable_for_token)?;
    let in_use = observed.data.as_ref().and_then(|data| secrets::text(data, token::DATA_KEY));
    let [supplied, in_use] = [supplied, in_use].map(|whole| Some(whole?.split_once('.')?.0));
    // Each ID follows from the last, so that no crash or lost reply leads to a second successor.
    let seed = format!("{identity}{}", in_use.unwrap_or_default());
    let successor = token::own_id(&seed);
    for id in [supplied, in_use, Some(&successor)].into_iter().flatten() {
        let Some(found) = token::find(tokens, id) else { continue };
        let Some(whole) = token::whole(found) else { continue };
        if Some(id) == in_use && (is_joining(&observed.pool) || token::lasts_too_long(found, *now)) {
            token::keep_alive(plan, found, *now);
            return Ok(whole);
        }
        let due = token::due(found, MARGIN);
        if due.is_none_or(|due| *now < due) {
            if let Some(due) = due {
                plan.recheck_at(due);
            }
            return Ok(whole);
        }
    }
    match token::find(tokens, &successor) {
        // Left from an attempt long ago. It is made anew, since its secret may have got around.
        Some(stale) => plan.in_workload(Write::delete(stale)),
        None => plan.act(Action::CreateToken(token::Create::new(&seed, *now))),
    }
    Err(Wait::new(reasons::WAITING_FOR_BOOTSTRAP_TOKEN, "A bootstrap token is being created"))
}

/// The ID of the token that the data held before `current`.
fn previous_id<'a>(observed: &'a Observed, current: &str) -> Option<&'a str> {
    let data = observed.data.as_ref()?;
    match secrets::text(data, token::DATA_KEY) {
        Some(in_use) if in_use != current => Some(in_use.split_once('.')?.0),
        _ => secrets::text(data, PREVIOUS_KEY),
    }
}

/// A host may have started just before a rotation, or from a copy of the data that its provider had not updated.
fn keep_previous(plan: &mut ConfigPlan, id: &str, observed: &Observed, now: Timestamp) {
    let Some(found) = observed.tokens.as_ref().ok().and_then(|tokens| token::find(tokens, id)) else {
        return;
    };
    let is_valid = token::due(found, SignedDuration::ZERO).is_some_and(|expiry| now < expiry);
    if is_valid && token::is_own(found) && is_joining(&observed.pool) {
        token::keep_alive(plan, found, now);
    }
}

/// Whether the pool has, or is to have, more hosts than Nodes.
fn is_joining(pool: &MachinePool) -> bool {
    let is_scaled_from_outside = pool.annotation(REPLICAS_MANAGED_BY).is_some_and(|value| value != "false");
    let wanted = if is_scaled_from_outside { None } else { pool.spec.replicas };
    let counted = wanted.max(pool.status.as_ref().and_then(|status| status.replicas));
    let hosts = usize::try_from(counted.unwrap_or(0)).unwrap_or(0).max(pool.spec.provider_id_list.len());
    hosts > pool.status.as_ref().map_or(0, |status| status.node_refs.len())
}
