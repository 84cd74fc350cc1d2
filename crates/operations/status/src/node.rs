//! What one object says about itself.

use jiff::Timestamp;
use keelwright_api::cluster::Cluster;
use keelwright_api::condition_types::{AVAILABLE, DELETING, MACHINES_READY, PAUSED, READY, WAITING};
use keelwright_api::meta::{Condition, Conditions};
use keelwright_object::{ApiObject, Object};
use serde::Serialize;

/// The reason with which a Machine's infrastructure reports that its bootstrap will never finish.
const FAILED: &str = "Failed";

/// An object's place in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum TreeRole {
    Cluster,
    Infrastructure,
    ControlPlane,
    Workers,
    MachineSet,
    Machine,
    /// A Machine's infrastructure or bootstrap config.
    MachinePart,
    Template,
    ResourceSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Status {
    Available,
    Unavailable,
    Ready,
    NotReady,
    /// No controller has reported on it yet.
    Pending,
    Deleting,
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replicas {
    pub desired: u32,
    pub current: u32,
    pub available: u32,
    pub up_to_date: u32,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TreeNode {
    pub kind: String,
    pub name: String,
    pub role: TreeRole,
    /// Absent for what the tree only names, such as a template.
    pub status: Option<Status>,
    pub replicas: Option<Replicas>,
    pub reason: String,
    pub message: String,
    pub created: Option<Timestamp>,
    pub conditions: Conditions,
    pub children: Vec<TreeNode>,
    /// Whether the status reflects the latest spec.
    #[serde(skip)]
    is_current: bool,
}

/// One thing that a cluster waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Blocker {
    /// `Kind/name`.
    pub object: String,
    pub reason: String,
    pub message: String,
}

impl Blocker {
    /// Whether more waiting cannot help.
    pub fn is_final(&self) -> bool {
        self.reason == FAILED
    }
}

impl TreeNode {
    pub(crate) fn named(role: TreeRole, kind: &str, name: &str) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
            role,
            status: None,
            replicas: None,
            reason: String::new(),
            message: String::new(),
            created: None,
            conditions: Conditions::default(),
            children: Vec::new(),
            is_current: true,
        }
    }

    pub(crate) fn of(role: TreeRole, object: &Object) -> Self {
        // A provider on the v1beta1 contract keeps the newer fields apart, if it has them.
        let field = |name: &str| [format!("/status/v1beta2/{name}"), format!("/status/{name}")];
        let conditions: Conditions =
            field("conditions").iter().find_map(|at| object.field(at)).unwrap_or_default();
        let count =
            |names: &[&str]| names.iter().flat_map(|name| field(name)).find_map(|at| object.field(&at));
        let replicas = object.field("/spec/replicas").map(|desired| Replicas {
            desired,
            current: count(&["replicas"]).unwrap_or(0),
            available: count(&["availableReplicas", "readyReplicas"]).unwrap_or(0),
            up_to_date: count(&["upToDateReplicas", "updatedReplicas"]).unwrap_or(0),
        });
        let (status, main_condition) = main_condition(role, object, &conditions);
        let observed =
            object.field("/status/observedGeneration").or(main_condition.and_then(|c| c.observed_generation));
        // A second controller acts on a topology, and the Cluster looks finished until it has.
        let is_topology_current = object.body.pointer("/spec/topology").is_none()
            || role != TreeRole::Cluster
            || conditions
                .get(Cluster::TOPOLOGY_RECONCILED)
                .is_some_and(|condition| condition.observed_generation >= object.metadata.generation);
        let is_healthy = matches!(status, Status::Available | Status::Ready);
        let failing = if is_healthy { None } else { main_condition };
        let explanation = explicit_wait(&conditions).or(failing);
        Self {
            status: Some(status),
            replicas,
            reason: explanation.map(|condition| condition.reason.clone()).unwrap_or_default(),
            message: explanation.map(|condition| condition.message.clone()).unwrap_or_default(),
            created: object
                .metadata
                .creation_timestamp
                .is_some()
                .then(|| keelwright_contract::age::created(object)),
            is_current: is_topology_current
                && observed
                    .map_or(status != Status::Pending, |seen| Some(seen) >= object.metadata.generation),
            conditions,
            ..Self::named(role, &object.resource.kind, object.name())
        }
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.conditions.is_true(WAITING)
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.difference_from_spec().is_none() && self.children.iter().all(Self::is_settled)
    }

    /// The reason and message with which the object itself differs from its spec. A provider's object counts only
    /// through its owner.
    fn difference_from_spec(&self) -> Option<(&str, String)> {
        let status = self.status?;
        let counts = self.replicas.filter(|r| [r.current, r.available, r.up_to_date] != [r.desired; 3]);
        let message_or =
            |otherwise: &str| if self.message.is_empty() { otherwise.into() } else { self.message.clone() };
        // Workers that are held back on purpose are as the user wants them.
        let topology = self.conditions.get(Cluster::TOPOLOGY_RECONCILED);
        let unapplied = topology.filter(|it| !it.is_true() && !it.reason.ends_with("UpgradeDeferred"));
        match (self.role, status, counts) {
            (TreeRole::MachinePart, ..) => None,
            (_, Status::Missing, _) => Some(("Missing", "does not exist".into())),
            (_, Status::Deleting, _) => Some(("Deleting", message_or("is being deleted"))),
            (TreeRole::Infrastructure, ..) => None,
            (TreeRole::ControlPlane, Status::Pending, None) => None,
            _ if !self.is_current => {
                Some(("NotObserved", "no controller has acted on its latest spec yet".into()))
            }
            (_, _, Some(Replicas { desired, current, available, up_to_date })) => Some((
                "Replicas",
                format!("wants {desired} and has {current}: {available} available, {up_to_date} up to date"),
            )),
            (TreeRole::Cluster, Status::Available, _) => {
                unapplied.map(|it| (it.reason.as_str(), it.message.clone()))
            }
            (TreeRole::Machine, Status::Ready, _) => None,
            (TreeRole::Cluster, ..) => Some(("Unavailable", message_or("is not available yet"))),
            (TreeRole::Machine, ..) => Some(("NotReady", message_or("is not ready yet"))),
            _ => None,
        }
    }

    /// The waits that the objects of this subtree report. If none reports one, the deepest object that differs from its
    /// spec is the blocker.
    pub(crate) fn blockers(&self) -> Vec<Blocker> {
        let blocker = |reason: &str, message| Blocker { object: self.id(), reason: reason.into(), message };
        // Nothing that a paused object's children report matters before it is resumed.
        if self.conditions.is_true(PAUSED) {
            let message = if self.message.is_empty() { "is paused".into() } else { self.message.clone() };
            return vec![blocker(PAUSED, message)];
        }
        let below: Vec<_> = self.children.iter().flat_map(Self::blockers).collect();
        let own = if self.is_waiting() {
            // An owner's message often only names a child, whose own message is more useful.
            let names_a_child = |line: &&str| self.children.iter().any(|child| child.explains(line));
            let quotes_a_child = self.message.lines().any(|line| names_a_child(&line));
            let is_quoted = |line: &&str| {
                quotes_a_child && below.iter().any(|one| one.message.lines().any(|it| it == *line))
            };
            let lines: Vec<_> =
                self.message.lines().filter(|line| !names_a_child(line) && !is_quoted(line)).collect();
            (!lines.is_empty() || below.is_empty()).then(|| blocker(&self.reason, lines.join("\n")))
        } else if below.is_empty() {
            self.difference_from_spec().map(|(reason, message)| blocker(reason, message))
        } else {
            None
        };
        own.into_iter().chain(below).collect()
    }

    /// Whether `line` is about an object of this subtree that names a blocker itself.
    pub fn explains(&self, line: &str) -> bool {
        let predicate = line.strip_prefix(&format!("{} {}", self.kind, self.name));
        let is_subject = predicate.is_some_and(|predicate| predicate.starts_with([' ', ':']));
        (is_subject && self.is_waiting()) || self.children.iter().any(|child| child.explains(line))
    }
}

fn explicit_wait(conditions: &Conditions) -> Option<&Condition> {
    [PAUSED, WAITING]
        .into_iter()
        .find_map(|type_| conditions.get(type_).filter(|condition| condition.is_true()))
}

/// The object's status, and the condition that explains it.
fn main_condition<'a>(
    role: TreeRole,
    object: &Object,
    conditions: &'a Conditions,
) -> (Status, Option<&'a Condition>) {
    if object.is_deleting() {
        return (Status::Deleting, conditions.get(DELETING).filter(|condition| condition.is_true()));
    }
    let available = (AVAILABLE, Status::Available, Status::Unavailable);
    let ready = (READY, Status::Ready, Status::NotReady);
    let candidates: &[_] = match role {
        TreeRole::Cluster => &[available],
        TreeRole::Machine => &[ready],
        TreeRole::MachineSet => &[(MACHINES_READY, Status::Ready, Status::NotReady)],
        _ => &[available, ready],
    };
    let reported = candidates.iter().find_map(|&(type_, good, bad)| {
        conditions.get(type_).map(|condition| (if condition.is_true() { good } else { bad }, Some(condition)))
    });
    reported.unwrap_or((Status::Pending, None))
}
