//! What the decisions and the status of a control plane both conclude from its observed state.

use jiff::Timestamp;
use keelwright_api::annotations::{PAUSED, SKIP_REMEDIATION};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::condition_types::{ETCD_CLUSTER_HEALTHY, INFRASTRUCTURE_READY, READY};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::Condition;
use keelwright_api::replicas;
use keelwright_contract::age;
use keelwright_engine::{OUTAGE_GRACE, Wait};
use keelwright_etcd::Member;
use keelwright_object::ApiObject;

use super::drift::Drift;
use super::membership::{Membership, is_silent};
use super::observed::{Observed, Replica, WorkloadState};
use super::state::{FIRST_MACHINE, HAS_GROWN, INITIALIZED};
use super::timing::after;
use super::{adoption, desired_replicas, has_stacked_etcd, health, labels_and_taints};
use crate::{history, reasons};

pub(super) struct Assessment<'a> {
    pub(super) control_plane: &'a KubeadmControlPlane,
    pub(super) cluster: &'a Cluster,
    pub(super) observed: &'a Observed,
    pub(super) replicas: Vec<AssessedReplica<'a>>,
    pub(super) now: Timestamp,
}

#[derive(Clone)]
pub(super) struct AssessedReplica<'a> {
    pub(super) replica: &'a Replica,
    /// One condition for each static pod, and one for any etcd member.
    pub(super) health: Vec<Condition>,
    pub(super) labels_and_taints: Condition,
    pub(super) drift: Drift,
}

impl<'a> AssessedReplica<'a> {
    pub(super) fn machine(&self) -> &'a Machine {
        &self.replica.machine
    }

    pub(super) fn name(&self) -> &'a str {
        self.machine().name()
    }

    pub(super) fn is_staying(&self) -> bool {
        !self.machine().is_deleting()
    }

    /// Whether it has yet to get a Node.
    pub(super) fn is_joining(&self) -> bool {
        self.replica.node_name().is_none()
    }

    pub(super) fn needs_remediation(&self) -> bool {
        let is_exempt =
            [SKIP_REMEDIATION, PAUSED].iter().any(|name| self.machine().annotation(name).is_some());
        self.is_staying() && replicas::awaits_remediation(self.machine()) && !is_exempt
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.health.iter().all(Condition::is_true)
    }

    pub(super) fn has(&self, type_: &str) -> bool {
        self.health.iter().any(|condition| condition.type_ == type_ && condition.is_true())
    }

    pub(super) fn require_health(&self) -> Result<(), Wait> {
        match self.health.iter().find(|condition| !condition.is_true()) {
            Some(problem) => {
                let message = format!("Machine {} is not healthy yet: {}", self.name(), problem.message);
                Err(Wait::new(reasons::WAITING_FOR_HEALTHY_MACHINES, message))
            }
            None => Ok(()),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.require_ready().is_ok()
    }

    /// Checks the components as just observed, and then the Machine's `Ready`, which covers its host, its
    /// Node and the user's gates.
    pub(super) fn require_ready(&self) -> Result<(), Wait> {
        let reported = |type_| replicas::condition(self.machine(), type_);
        let mut conditions =
            reported(INFRASTRUCTURE_READY).into_iter().chain(&self.health).chain([&self.labels_and_taints]);
        let cause = match conditions.find(|condition| !condition.is_true()).or(reported(READY)) {
            _ if !self.is_staying() => "It is being deleted",
            Some(ready) if ready.is_true() => return Ok(()),
            Some(problem) => problem.message.trim_start_matches("* "),
            None => "It has no status",
        };
        Err(Wait::new(
            reasons::WAITING_FOR_HEALTHY_MACHINES,
            format!("Machine {} is not Ready yet: {cause}", self.name()),
        ))
    }

    /// Sorts the oldest first. Times are in whole seconds, so the name decides a tie.
    pub(super) fn age_rank(&self) -> (Timestamp, &'a str) {
        (age::created(self.machine()), self.name())
    }

    pub(super) fn is_newer_than(&self, other: &AssessedReplica) -> bool {
        self.age_rank() > other.age_rank()
    }

    pub(super) fn member<'m>(&self, membership: &'m Membership) -> Option<&'m Member> {
        membership.named(self.replica.node_name()?)
    }
}

impl<'a> Assessment<'a> {
    pub(super) fn new(
        control_plane: &'a KubeadmControlPlane,
        cluster: &'a Cluster,
        observed: &'a Observed,
        now: Timestamp,
    ) -> Self {
        let assess = |replica| AssessedReplica {
            replica,
            health: health::of(replica, &observed.workload, has_stacked_etcd(control_plane)),
            labels_and_taints: labels_and_taints::condition(replica, &observed.workload),
            drift: Drift::of(control_plane, replica, adoption::init_config(observed), now),
        };
        Self {
            control_plane,
            cluster,
            observed,
            replicas: observed.replicas.iter().map(assess).collect(),
            now,
        }
    }

    /// The same assessment, in which an etcd member that has only just stopped answering is still healthy.
    pub(super) fn for_status(&self) -> Self {
        let mut replicas = self.replicas.clone();
        for replica in replicas.iter_mut().filter(|replica| is_within_grace(self, replica)) {
            replica.health.retain(|condition| condition.type_ != health::ETCD_MEMBER);
            replica.health.push(health::healthy_member());
        }
        Self { replicas, ..*self }
    }

    pub(super) fn staying_beside<'s>(
        &'s self,
        one: &'s AssessedReplica,
    ) -> impl Iterator<Item = &'s AssessedReplica<'s>> {
        let name = one.name();
        self.replicas.iter().filter(move |other| other.is_staying() && other.name() != name)
    }

    pub(super) fn is_initialized(&self) -> bool {
        INITIALIZED.of(self.control_plane).is_some()
            || self.is_reported_initialized()
            || (!self.replicas.is_empty()
                && (self.has_kubeadm_config() || history::is_initialized(self.cluster)))
    }

    pub(super) fn is_reported_initialized(&self) -> bool {
        let status = self.control_plane.status.as_ref();
        status.is_some_and(|status| status.initialization.control_plane_initialized == Some(true))
    }

    /// Whether anything shows that the cluster has been started, by this control plane or not.
    pub(super) fn has_run(&self) -> bool {
        self.is_initialized()
            || self.has_kubeadm_config()
            || history::is_initialized(self.cluster)
            || self.observed.others.iter().any(history::has_booted)
            || self.has_grown()
    }

    /// A second Machine gets its bootstrap data only once the first has started the cluster.
    pub(super) fn has_grown(&self) -> bool {
        self.replicas.iter().filter(|replica| history::has_had_data(replica.machine())).count() > 1
            || HAS_GROWN.of(self.control_plane).is_some()
    }

    /// Whether all there is to lose is our own attempt at `kubeadm init`. A Machine that came from elsewhere
    /// may run a cluster that we merely cannot reach.
    pub(super) fn is_unfinished_start(&self) -> bool {
        let first = FIRST_MACHINE.of(self.control_plane);
        matches!(&self.replicas[..], [only] if first.as_deref() == Some(only.name())) && !self.has_run()
    }

    fn has_kubeadm_config(&self) -> bool {
        self.observed.workload.as_ref().is_ok_and(|workload| workload.kubeadm_config.is_some())
    }

    /// etcd cannot be watched. It is asked when a change is due, when something looks wrong, and at intervals.
    pub(super) fn needs_etcd_reading(&self) -> bool {
        let status = self.control_plane.status.as_ref();
        let looks_well = |replica: &AssessedReplica| {
            // Without a quorum the pods stay as they were last seen, and only the hosts show it.
            let has_host = !replicas::is_false(replica.machine(), INFRASTRUCTURE_READY);
            replica.is_joining()
                || (has_host && replica.has(health::ETCD_POD) && replica.has(health::ETCD_MEMBER))
        };
        let all_is_well = self.replicas.iter().all(looks_well)
            && status.is_some_and(|status| status.conditions.is_true(ETCD_CLUSTER_HEALTHY));

        let count = self.replicas.len();
        let desired = desired_replicas(self.control_plane);
        let is_change_due = count > desired
            || (count < desired && !self.replicas.iter().any(AssessedReplica::is_joining))
            || self.replicas.iter().any(|replica| !replica.is_staying() || replica.drift.is_outdated())
            || self.replicas.iter().any(AssessedReplica::needs_remediation);
        let is_reading_due = self.observed.etcd_history.next.is_none_or(|due| due <= self.now);
        has_stacked_etcd(self.control_plane)
            && self.is_initialized()
            && (is_change_due || !all_is_well || is_reading_due)
    }

    /// What etcd answered in this reconcile, if it was asked.
    pub(super) fn etcd_reading(&self) -> Option<&'a Result<Membership, String>> {
        self.observed.workload.as_ref().ok()?.etcd.as_ref()
    }

    pub(super) fn workload(&self) -> Result<&'a WorkloadState, Wait> {
        let wait = |unreachable| {
            Wait::new(reasons::WAITING_FOR_WORKLOAD_CLUSTER, format!("Nothing changes while {unreachable}"))
        };
        self.observed.workload.as_ref().map_err(wait)
    }

    /// Nothing can be concluded about a Machine whose parts or status are not restored yet.
    pub(super) fn require_complete_machines(&self) -> Result<(), Wait> {
        self.require_complete_machines_but(|_| false)
    }

    /// The same, except that some Machines may lack their parts.
    pub(super) fn require_complete_machines_but(
        &self,
        is_excused: impl Fn(&AssessedReplica) -> bool,
    ) -> Result<(), Wait> {
        for replica in &self.replicas {
            if let Drift::Unknown(cause) = &replica.drift
                && !is_excused(replica)
            {
                return Err(Wait::new(reasons::WAITING_FOR_MACHINE_PARTS, cause));
            }
            if replica.machine().status.as_ref().is_none_or(|status| status.observed_generation.is_none()) {
                let message = format!("Machine {} has no status yet", replica.name());
                return Err(Wait::new(reasons::WAITING_FOR_MACHINE_PARTS, message));
            }
        }
        Ok(())
    }

    /// The live membership that every decision about stacked etcd rests on; `None` with external etcd.
    pub(super) fn membership(&self) -> Result<Option<&'a Membership>, Wait> {
        self.workload()?;
        match self.etcd_reading() {
            _ if !has_stacked_etcd(self.control_plane) => Ok(None),
            Some(Ok(membership)) => Ok(Some(membership)),
            Some(Err(cause)) => {
                Err(Wait::new(reasons::WAITING_FOR_ETCD, format!("etcd's members are unknown: {cause}")))
            }
            None => Err(Wait::new(reasons::WAITING_FOR_ETCD, "etcd's members have not been read yet")),
        }
    }

    /// The members that no Machine's Node is named after.
    pub(super) fn unclaimed(&self, membership: &'a Membership) -> impl Iterator<Item = &'a Member> {
        let is_claimed = |member: &Member| {
            self.replicas.iter().any(|assessed| assessed.replica.node_name() == Some(&member.name))
        };
        membership.members.iter().filter(move |member| !is_claimed(member))
    }
}

/// Whether a healthy member has only just stopped answering. That holds changes up, and shows in no condition.
pub(super) fn is_within_grace(assessment: &Assessment, replica: &AssessedReplica) -> bool {
    let (Some(reading), Some(node)) = (assessment.etcd_reading(), replica.replica.node_name()) else {
        return false;
    };
    is_silent(reading, node)
        && replica.has(health::ETCD_POD)
        && replicas::is_true(replica.machine(), health::ETCD_MEMBER)
        && assessment.now
            < after(assessment.observed.etcd_history.silent_since(node, assessment.now), OUTAGE_GRACE)
}
