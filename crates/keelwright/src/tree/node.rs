//! What one object says about itself.

use jiff::Timestamp;
use keelwright_api::cluster::Cluster;
use keelwright_api::meta::{Condition, Conditions};
use keelwright_engine::{PAUSED, WAITING};
use keelwright_object::{ApiObject, Object};
use serde::Serialize;

/// The reason with which a Machine's infrastructure reports that its bootstrap will never finish.
const FAILED: &str = "Failed";

/// An object's place in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Role {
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
pub(crate) enum Status {
    Available,
    Unavailable,
    Ready,
    NotReady,
    /// It has not said yet.
    Pending,
    Deleting,
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Replicas {
    pub(crate) desired: u32,
    pub(crate) current: u32,
    pub(crate) available: u32,
    pub(crate) up_to_date: u32,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Node {
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) role: Role,
    /// Absent for what the tree only names, such as a template.
    pub(crate) status: Option<Status>,
    pub(crate) replicas: Option<Replicas>,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) created: Option<Timestamp>,
    pub(crate) conditions: Conditions,
    pub(crate) children: Vec<Node>,
    /// Whether the status answers to the latest spec.
    #[serde(skip)]
    is_current: bool,
}

/// One thing that a cluster waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Blocker {
    /// `Kind/name`.
    pub(crate) object: String,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl Blocker {
    /// Whether more waiting cannot help.
    pub(crate) fn is_final(&self) -> bool {
        self.reason == FAILED
    }
}

impl Node {
    pub(super) fn named(role: Role, kind: &str, name: &str) -> Self {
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

    pub(super) fn of(role: Role, object: &Object) -> Self {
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
        let (status, headline) = headline(role, object, &conditions);
        let observed =
            object.field("/status/observedGeneration").or(headline.and_then(|c| c.observed_generation));
        // A second controller acts on a topology, and the Cluster looks finished until it has.
        let is_topology_current = object.body.pointer("/spec/topology").is_none()
            || role != Role::Cluster
            || conditions
                .get(Cluster::TOPOLOGY_RECONCILED)
                .is_some_and(|condition| condition.observed_generation >= object.metadata.generation);
        let is_well = matches!(status, Status::Available | Status::Ready);
        let telling = explicit_wait(&conditions).or(headline.filter(|_| !is_well));
        Self {
            status: Some(status),
            replicas,
            reason: telling.map(|condition| condition.reason.clone()).unwrap_or_default(),
            message: telling.map(|condition| condition.message.clone()).unwrap_or_default(),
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

    pub(super) fn id(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.conditions.is_true(WAITING)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.shortfall().is_none() && self.children.iter().all(Self::is_settled)
    }

    /// How the object itself falls short of its spec. Providers' objects count through their owners.
    fn shortfall(&self) -> Option<(&str, String)> {
        let status = self.status?;
        let counts = self.replicas.filter(|r| [r.current, r.available, r.up_to_date] != [r.desired; 3]);
        let said =
            |otherwise: &str| if self.message.is_empty() { otherwise.into() } else { self.message.clone() };
        // Workers that are held back on purpose are as the user wants them.
        let topology = self.conditions.get(Cluster::TOPOLOGY_RECONCILED);
        let unapplied = topology.filter(|it| !it.is_true() && !it.reason.ends_with("UpgradeDeferred"));
        match (self.role, status, counts) {
            (Role::MachinePart, ..) => None,
            (_, Status::Missing, _) => Some(("Missing", "does not exist".into())),
            (_, Status::Deleting, _) => Some(("Deleting", said("is being deleted"))),
            (Role::Infrastructure, ..) => None,
            (Role::ControlPlane, Status::Pending, None) => None,
            _ if !self.is_current => {
                Some(("NotObserved", "no controller has acted on its latest spec yet".into()))
            }
            (_, _, Some(Replicas { desired, current, available, up_to_date })) => Some((
                "Replicas",
                format!("wants {desired} and has {current}: {available} available, {up_to_date} up to date"),
            )),
            (Role::Cluster, Status::Available, _) => {
                unapplied.map(|it| (it.reason.as_str(), it.message.clone()))
            }
            (Role::Machine, Status::Ready, _) => None,
            (Role::Cluster, ..) => Some(("Unavailable", said("is not available yet"))),
            (Role::Machine, ..) => Some(("NotReady", said("is not ready yet"))),
            _ => None,
        }
    }

    /// What the objects of this subtree say that they wait for. Where none says anything, the
    /// deepest that falls short stands in, so that no wait is left without a name.
    pub(super) fn blockers(&self) -> Vec<Blocker> {
        let blocker = |reason: &str, message| Blocker { object: self.id(), reason: reason.into(), message };
        // Nothing that a paused object's children report matters before it is resumed.
        if self.conditions.is_true(PAUSED) {
            let message = if self.message.is_empty() { "is paused".into() } else { self.message.clone() };
            return vec![blocker(PAUSED, message)];
        }
        let below = Vec::from_iter(self.children.iter().flat_map(Self::blockers));
        let own = if self.is_waiting() {
            // An owner often just points at a child, whose own words are more to the point.
            let is_pointer = |line: &&str| self.children.iter().any(|child| child.explains(line));
            let lines = Vec::from_iter(self.message.lines().filter(|line| !is_pointer(line)));
            (!lines.is_empty() || below.is_empty()).then(|| blocker(&self.reason, lines.join("\n")))
        } else {
            self.shortfall().filter(|_| below.is_empty()).map(|(reason, message)| blocker(reason, message))
        };
        own.into_iter().chain(below).collect()
    }

    /// Whether `line` is about an object of this subtree that names a blocker itself.
    pub(super) fn explains(&self, line: &str) -> bool {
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
fn headline<'a>(role: Role, object: &Object, conditions: &'a Conditions) -> (Status, Option<&'a Condition>) {
    if object.is_deleting() {
        return (Status::Deleting, conditions.get("Deleting").filter(|condition| condition.is_true()));
    }
    let available = ("Available", Status::Available, Status::Unavailable);
    let ready = ("Ready", Status::Ready, Status::NotReady);
    let candidates: &[_] = match role {
        Role::Cluster => &[available],
        Role::Machine => &[ready],
        Role::MachineSet => &[("MachinesReady", Status::Ready, Status::NotReady)],
        _ => &[available, ready],
    };
    let reported = candidates.iter().find_map(|&(type_, good, bad)| {
        conditions.get(type_).map(|condition| (if condition.is_true() { good } else { bad }, Some(condition)))
    });
    reported.unwrap_or((Status::Pending, None))
}
