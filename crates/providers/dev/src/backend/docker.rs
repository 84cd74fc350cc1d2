//! The Docker backend: a network and an haproxy container for each cluster, and a container for each node.
//!
//! Everything carries its object's stored identity as a label from the call that creates it, and is found
//! by that label. Each reconcile takes at most one action, and the next one reads Docker again.

mod action;
mod addresses;
mod bootstrap;
mod capabilities;
pub(crate) mod cluster;
mod container_spec;
mod daemon;
mod exec;
mod haproxy;
mod inspect;
mod launch;
pub(crate) mod machine;
mod objects;
pub mod self_hosting;
#[cfg(feature = "simulated-docker")]
pub mod simulated;
#[cfg(test)]
mod testing;

use keelwright_api::meta::{Condition, ConditionStatus};
use keelwright_engine::state::Field;
use keelwright_engine::{Endpoint, Plan, Reason};
use keelwright_object::Kind;

pub(crate) use self::action::Action;
pub(crate) use self::daemon::{Daemon, LocalDaemon};
use crate::reasons;

/// Why Docker cannot be reached, with the remedy.
pub(crate) struct Unreachable(String);

/// Stored before anything is made. An object without it can be deleted on a host that has no Docker.
pub(crate) const USED_DOCKER: Field<bool> = Field::text("usedDocker");

/// Why something is not ready.
#[derive(Debug)]
enum Pending {
    /// This action comes next.
    Action(Box<Action>),
    /// Something else must happen first.
    Blocked {
        reason: Reason,
        message: String,
    },
    Unreachable(String),
}

fn blocked(reason: Reason, message: impl ToString) -> Pending {
    Pending::Blocked { reason, message: message.to_string() }
}

impl From<Action> for Pending {
    fn from(action: Action) -> Self {
        Self::Action(Box::new(action))
    }
}

impl From<&Unreachable> for Pending {
    fn from(unreachable: &Unreachable) -> Self {
        Self::Unreachable(unreachable.0.clone())
    }
}

impl Pending {
    /// Puts the action or the wait into the plan, and returns the condition that reports it, with `acting` as the
    /// reason for an action.
    fn add_to<K: Kind, A: From<Action>>(self, plan: &mut Plan<K, A>, type_: &str, acting: &str) -> Condition {
        let (status, reason, message) = match self {
            Self::Action(action) => {
                let condition =
                    Condition::new(type_, false, acting).with_message(format!("About to {action}"));
                plan.set_state(&USED_DOCKER, &true);
                plan.act((*action).into());
                return condition;
            }
            Self::Blocked { reason, message } => (ConditionStatus::False, reason, message),
            Self::Unreachable(message) => (ConditionStatus::Unknown, reasons::DOCKER_UNREACHABLE, message),
        };
        plan.wait(reason, &message);
        Condition::new(type_, status, reason).with_message(message)
    }
}

/// What an object that is being deleted does next, given its leftovers in Docker. `None` once it is released.
fn deletion<K: Kind, A>(
    plan: &mut Plan<K, A>,
    leftover: Result<Option<Pending>, &Unreachable>,
) -> Option<Pending> {
    let pending = match leftover {
        Ok(pending) => pending,
        Err(unreachable) if plan.state(&USED_DOCKER) == Some(true) => Some(unreachable.into()),
        Err(_) => None,
    };
    if pending.is_none() {
        plan.release();
    }
    pending
}

fn endpoint() -> Option<Endpoint> {
    Some(Endpoint("Docker".into()))
}

/// A missing Docker is reported in a condition. Any other error in reading Docker fails the reconcile.
fn observation<T>(
    result: Result<T, keelwright_node_image::Error>,
) -> Result<Result<T, Unreachable>, keelwright_engine::Error> {
    match result {
        Ok(observed) => Ok(Ok(observed)),
        Err(error @ keelwright_node_image::Error::NoDocker { .. }) => Ok(Err(Unreachable(error.to_string()))),
        Err(error) => Err(keelwright_engine::Error::other(error)),
    }
}

fn missing_node_image(version: &str) -> Pending {
    let image = keelwright_node_image::image_name(version);
    let message = format!(
        "Docker has no current image {image}; run `keelwright node-image build --kubernetes-version {version}`"
    );
    blocked(reasons::WAITING_FOR_NODE_IMAGE, message)
}
