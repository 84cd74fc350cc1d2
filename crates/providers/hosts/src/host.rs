//! The Host controller: checks a free host, watches the way to a claimed one, and cleans a released one.

use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::cluster::Cluster;
use keelwright_api::condition_types::READY;
use keelwright_api::hosts::{Host, HostMachine, HostPhase};
use keelwright_api::labels;
use keelwright_api::meta::Condition;
use keelwright_client::Scope;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, Reason, View, Wait, Write};
use keelwright_object::{ApiObject, Object};
use keelwright_ssh::Login;

use crate::action::{Action, Change};
use crate::claim::Claim;
use crate::remote::{Inspect, Remote};
use crate::report::Report;
use crate::step::{self, Next, Settings, Step, Task};
use crate::{checks, login, reasons};

const CHECK_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// While something is wrong.
pub(crate) const RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

pub(crate) struct HostController(pub(crate) Arc<dyn Remote>);

pub(crate) struct Observed {
    remote: Arc<dyn Remote>,
    secret: Option<Secret>,
    /// Whether the HostMachine of its claim exists. It is looked for only during deletion.
    is_used: bool,
    /// Those of the cluster that it was set aside from.
    nodes: Vec<Node>,
}

impl Controller for HostController {
    type Object = Host;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(Host::FINALIZER);
    const NEEDS_CLUSTER: bool = false;
    const WARNINGS: &'static [Reason] =
        &[reasons::HOST_KEY_CHANGED, reasons::LOGIN_REFUSED, reasons::CLEANING_FAILED];

    async fn observe(&self, host: &Host, _: &Context, view: &View) -> Result<Observed, Error> {
        let secret = view.get(host.namespace(), &host.spec.ssh_key_secret_name).await?;
        let is_used = match Claim::of(host) {
            Some(claim) if host.is_deleting() => {
                view.get::<HostMachine>(host.namespace(), &claim.machine).await?.is_some()
            }
            _ => false,
        };
        Ok(Observed { remote: self.0.clone(), secret, is_used, nodes: former_nodes(host, view).await? })
    }

    fn plan(host: &Host, observed: &Observed, context: &Context) -> Plan<Host, Action> {
        let mut plan = Plan::new(host, context);
        let claim = Claim::of(host);
        if host.is_deleting() {
            let Some(claim) = claim.as_ref().filter(|_| observed.is_used) else {
                if let Some(secret) = observed.secret.as_ref().filter(|it| login::is_generated_for(it, host))
                {
                    plan.delete(secret);
                }
                plan.release();
                return plan;
            };
            plan.wait(
                reasons::HOST_IN_USE,
                format!("HostMachine {} uses it. Delete that Machine first", claim.machine),
            );
        }
        let reached = match login::of(&host.spec, observed.secret.as_ref()) {
            Ok(login) => {
                let Some(report) = plan.ask(Inspect(observed.remote.clone(), login.clone()), context) else {
                    return plan;
                };
                report.as_ref().map(|report| (login, report)).map_err(Wait::clone)
            }
            Err(wait) => Err(wait),
        };
        let is_occupied = reached.as_ref().is_ok_and(|(_, report)| checks::occupant(report).is_some());
        let outcome = reached.and_then(|(login, report)| {
            let status = plan.object.status.get_or_insert_default();
            (status.cpus, status.memory_mib) = (Some(report.cpus), Some(report.memory));
            match &claim {
                Some(claim) if claim.released => {
                    clean(&mut plan, claim, (login, report), &observed.nodes, context)
                }
                Some(_) => Ok(()),
                None => check(host, report),
            }
        });
        let phase = match Claim::of(&plan.object) {
            Some(Claim { released: false, .. }) => Some(HostPhase::Claimed),
            Some(_) if host.label(labels::CLUSTER_NAME).is_some() => Some(HostPhase::Cleaning),
            Some(_) => Some(HostPhase::SetAside),
            None if is_occupied => Some(HostPhase::Occupied),
            // After cleaning, it has yet to be checked.
            None => (outcome.is_ok() && claim.is_none()).then_some(HostPhase::Available),
        };
        let is_expected = outcome.is_ok() || phase == Some(HostPhase::Occupied);
        let interval = if is_expected { CHECK_INTERVAL } else { RETRY_INTERVAL };
        plan.recheck_in(interval);
        let ready = match outcome {
            Ok(()) => Condition::new(READY, true, READY),
            Err(Wait { reason, message }) => {
                if !is_expected {
                    plan.wait(reason, &message);
                }
                Condition::new(READY, false, reason).with_message(message)
            }
        };
        let status = plan.object.status.get_or_insert_default();
        status.phase = phase;
        status.conditions.set(ready);
        plan
    }

    async fn act(&self, action: Action, _: &Effects) -> Result<(), Error> {
        self.0.perform(action).await
    }
}

/// None while that cluster is paused or out of reach, which must not keep the Host from serving another.
async fn former_nodes(host: &Host, view: &View) -> Result<Vec<Node>, Error> {
    let Some(claim) =
        Claim::of(host).filter(|claim| claim.released && host.label(labels::CLUSTER_NAME).is_none())
    else {
        return Ok(Vec::new());
    };
    if let Some(cluster) = view.get::<Cluster>(host.namespace(), &claim.cluster).await?
        && view.pause_of(&Object::of(&cluster)).await?.is_none()
        && let Ok(workload) = view.workload(host.namespace(), cluster.name()).await?
    {
        return workload.list(&Scope::default());
    }
    Ok(Vec::new())
}

/// Whether a HostMachine may take the host.
pub(crate) fn check(host: &Host, report: &Report) -> Result<(), Wait> {
    if let Some(occupant) = checks::occupant(report) {
        return Err(Wait::new(
            reasons::HOST_IN_USE,
            format!("The host is left as it is, because {occupant}"),
        ));
    }
    match checks::problems(&host.spec, report).join(", and ") {
        problems if problems.is_empty() => Ok(()),
        problems => {
            Err(Wait::new(reasons::HOST_CHECK_FAILED, format!("The host cannot be used, because {problems}")))
        }
    }
}

/// The script removes the record of the owner last. A host with another owner, or none, has nothing of this one's.
fn clean(
    plan: &mut Plan<Host, Action>,
    claim: &Claim,
    (login, report): (Login, &Report),
    nodes: &[Node],
    context: &Context,
) -> Result<(), Wait> {
    if !report.is_owned_by(&claim.identity) {
        match nodes.iter().filter(|node| report.has_left_behind(node)).find_map(Write::delete) {
            Some(deletion) => plan.in_workload(deletion),
            None => Claim::remove(&mut plan.object),
        }
        return Ok(());
    }
    match step::next(&Task::Clean, report.step.as_ref(), context.now) {
        Next::Start { serial, attempt } => {
            let step = Step {
                serial,
                task: Task::Clean,
                attempt,
                settings: Settings::default(),
                bootstrap: Vec::new(),
            };
            plan.act(Action { login, owner: claim.identity.clone(), change: Change::Start(step.into()) });
        }
        Next::Running(time) => plan.recheck_at(time),
        Next::Failed { record, .. } => {
            return Err(Wait::new(
                reasons::CLEANING_FAILED,
                format!("Cleaning is tried again, since it {}", record.failure()),
            ));
        }
        Next::Done => {
            return Err(Wait::new(
                reasons::CLEANING_FAILED,
                "Cleaning has ended, and /var/lib/keelwright is still there",
            ));
        }
    }
    Ok(())
}
