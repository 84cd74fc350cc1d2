//! The older conditions that follow from others of the same object.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::addons::ClusterResourceSet;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{
    Cluster, ClusterClass, Machine, MachineDeployment, MachineHealthCheck, MachinePool, MachineSet,
};
use keelwright_api::condition_types::{
    AVAILABLE, CERTIFICATES_AVAILABLE, CONTROL_PLANE_COMPONENTS_HEALTHY, DATA_SECRET_AVAILABLE,
    ETCD_CLUSTER_HEALTHY, HEALTH_CHECK_SUCCEEDED, INFRASTRUCTURE_READY, MACHINES_READY, OWNER_REMEDIATED,
    PAUSED, READY, WAITING,
};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::{DevCluster, DevMachine};
use keelwright_api::ipam::IPAddressClaim;
use keelwright_api::meta::LegacyCondition;
use keelwright_object::Resource;
use keelwright_object::json::to_json;
use serde::Deserialize;
use serde_json::Value;

use super::Severity::{self, Error, Info, Warning};
use super::{
    BOOTSTRAP_READY, CONTROL_PLANE_READY, DRAINING_SUCCEEDED, MACHINES_CREATED, MACHINES_SPEC_UP_TO_DATE,
    REPLICAS_READY, RESIZED, condition, get, mirror, parse_status, rank, set,
};

/// Gives the severity and the older reason for a newer reason.
type Explain = fn(&str) -> (Severity, &str);

/// An older condition that has the status and the message of a newer one.
struct Follower {
    older: &'static str,
    newer: &'static str,
    explain: Explain,
}

const fn same(type_: &'static str, explain: Explain) -> Follower {
    Follower { older: type_, newer: type_, explain }
}

const MACHINE: &[Follower] = &[
    same(HEALTH_CHECK_SUCCEEDED, |reason| match reason {
        "NodeDeleted" => (Warning, "NodeNotFound"),
        "HasRemediateAnnotation" => (Warning, "HasRemediateMachineAnnotation"),
        _ => (Warning, reason),
    }),
    same(OWNER_REMEDIATED, |reason| match reason {
        "MachineDeleting" => (Warning, "RemediationInProgress"),
        _ => (Warning, "WaitingForRemediation"),
    }),
    same("APIServerPodHealthy", static_pod),
    same("ControllerManagerPodHealthy", static_pod),
    same("SchedulerPodHealthy", static_pod),
    same("EtcdPodHealthy", static_pod),
    same("EtcdMemberHealthy", |reason| match reason {
        "NotHealthy" => (Error, "EtcdMemberUnhealthy"),
        _ => (Error, "MemberInspectionFailed"),
    }),
];

fn static_pod(reason: &str) -> (Severity, &str) {
    match reason {
        "DoesNotExist" => (Error, "PodMissing"),
        "Provisioning" => (Info, "PodProvisioning"),
        "Failed" => (Error, "PodFailed"),
        _ => (Error, "PodInspectionFailed"),
    }
}

const CERTIFICATES: Follower = same(CERTIFICATES_AVAILABLE, |_| (Warning, "CertificatesGenerationFailed"));

const CONTROL_PLANE: &[Follower] = &[
    CERTIFICATES,
    same(ETCD_CLUSTER_HEALTHY, |reason| match reason {
        "HealthUnknown" => (Error, "EtcdClusterUnknown"),
        "InspectionFailed" => (Error, "EtcdClusterInspectionFailed"),
        _ => (Error, "EtcdClusterUnhealthy"),
    }),
    same(CONTROL_PLANE_COMPONENTS_HEALTHY, |reason| match reason {
        "HealthUnknown" => (Error, "ControlPlaneComponentsUnknown"),
        "InspectionFailed" => (Error, "ControlPlaneComponentsInspectionFailed"),
        _ => (Error, "ControlPlaneComponentsUnhealthy"),
    }),
];

const CLUSTER: &[Follower] = &[same(Cluster::TOPOLOGY_RECONCILED, |reason| {
    let is_under_way = ["Upgrading", "Pending", "Deferred", "NotReconciled", "Incomplete"];
    if is_under_way.iter().any(|end| reason.ends_with(end)) {
        (Info, reason)
    } else {
        (Error, "TopologyReconcileFailed")
    }
})];

const CLASS: &[Follower] = &[
    same(ClusterClass::REF_VERSIONS_UP_TO_DATE, |_| (Warning, "OutdatedRefVersions")),
    Follower {
        older: "VariablesReconciled",
        newer: ClusterClass::VARIABLES_READY,
        explain: |reason| (Error, reason),
    },
];

const DEPLOYMENT: &[Follower] = &[same(AVAILABLE, |_| (Warning, "WaitingForAvailableMachines"))];

const HEALTH_CHECK: &[Follower] = &[same("RemediationAllowed", |reason| (Warning, reason))];

const RESOURCE_SET: &[Follower] = &[same("ResourcesApplied", |reason| match reason {
    "ClusterUnreachable" => (Error, "RemoteClusterClientFailed"),
    "ResourceMissing" => (Warning, "RetrievingResourceFailed"),
    "WrongSecretType" => (Warning, reason),
    _ => (Warning, "ApplyFailed"),
})];

const ONLY_READY: &[Follower] = &[same(READY, |reason| (Info, reason))];

/// A kind's followers, and the conditions that its `Ready` sums up. Among equally bad ones, the first explains it.
fn rules_of(kind: &Resource) -> Option<(&'static [Follower], &'static [&'static str])> {
    Some(if kind.is::<Machine>() {
        (
            MACHINE,
            &[
                INFRASTRUCTURE_READY,
                BOOTSTRAP_READY,
                HEALTH_CHECK_SUCCEEDED,
                OWNER_REMEDIATED,
                DRAINING_SUCCEEDED,
            ],
        )
    } else if kind.is::<MachineSet>() {
        (&[], &[MACHINES_CREATED, RESIZED, MACHINES_READY])
    } else if kind.is::<MachineDeployment>() {
        (DEPLOYMENT, &[AVAILABLE])
    } else if kind.is::<MachinePool>() {
        (&[], &[BOOTSTRAP_READY, INFRASTRUCTURE_READY, REPLICAS_READY])
    } else if kind.is::<Cluster>() {
        (CLUSTER, &[CONTROL_PLANE_READY, INFRASTRUCTURE_READY])
    } else if kind.is::<KubeadmControlPlane>() {
        (
            CONTROL_PLANE,
            &[
                MACHINES_CREATED,
                MACHINES_SPEC_UP_TO_DATE,
                RESIZED,
                MACHINES_READY,
                AVAILABLE,
                CERTIFICATES_AVAILABLE,
            ],
        )
    } else if kind.is::<KubeadmConfig>() {
        (&[CERTIFICATES], &[DATA_SECRET_AVAILABLE, CERTIFICATES_AVAILABLE])
    } else if kind.is::<ClusterClass>() {
        (CLASS, &[])
    } else if kind.is::<MachineHealthCheck>() {
        (HEALTH_CHECK, &[])
    } else if kind.is::<ClusterResourceSet>() {
        (RESOURCE_SET, &[])
    } else if kind.is::<DevCluster>() || kind.is::<DevMachine>() || kind.is::<IPAddressClaim>() {
        (ONLY_READY, &[])
    } else {
        return None;
    })
}

/// Adds the followers, `Ready` and the times to a status that is about to replace `stored`.
///
/// A condition without a time is one that this write sets. Only those are followed, so that another controller that
/// writes both forms of a condition keeps its own wording.
pub fn complete(kind: &Resource, stored: &Value, status: &mut Value, now: Timestamp) {
    let Some((followers, parts_of_ready)) = rules_of(kind) else { return };
    let is_planned = |newer: &Value| is_set_now(newer) && newer["type"] != PAUSED && newer["type"] != WAITING;
    if !newer_conditions(status).iter().any(is_planned) {
        return;
    }
    let (earlier, mut conditions) = (older_conditions(stored), older_conditions(status));
    for follower in followers {
        follower.follow(stored, status, &mut conditions);
    }
    let parts = parts_of_ready.iter().filter_map(|type_| get(&conditions, type_));
    if parts.clone().any(|part| part.last_transition_time.is_none())
        && let Some(ready) = parts.min_by_key(|part| rank(part)).map(|worst| mirror(READY, worst))
    {
        set(&mut conditions, ready);
    }

    for condition in conditions.iter_mut().filter(|condition| condition.last_transition_time.is_none()) {
        let unchanged = get(&earlier, &condition.type_).filter(|earlier| earlier.status == condition.status);
        condition.last_transition_time =
            unchanged.and_then(|earlier| earlier.last_transition_time.clone()).or(Some(Time(now)));
    }
    if !(conditions.is_empty() && earlier.is_empty()) {
        status["deprecated"]["v1beta1"]["conditions"] = to_json(&conditions);
    }
}

impl Follower {
    fn follow(&self, stored: &Value, status: &Value, conditions: &mut Vec<LegacyCondition>) {
        let Some(newer) = self.source(status) else {
            if self.source(stored).is_some() {
                conditions.retain(|condition| condition.type_ != self.older);
            }
            return;
        };
        let [status, reason, message] =
            ["status", "reason", "message"].map(|name| newer[name].as_str().unwrap_or_default());
        // The newer one may be from a writer that leaves the older one out.
        let is_outdated = |older: &LegacyCondition| {
            older.status != status
                && older.last_transition_time < Time::deserialize(&newer["lastTransitionTime"]).ok()
        };
        if is_set_now(newer) || get(conditions, self.older).is_none_or(is_outdated) {
            set(conditions, condition(self.older, parse_status(status), (self.explain)(reason), message));
        }
    }

    fn source<'a>(&self, status: &'a Value) -> Option<&'a Value> {
        newer_conditions(status).iter().find(|newer| newer["type"] == self.newer)
    }
}

fn is_set_now(newer: &Value) -> bool {
    newer["lastTransitionTime"].is_null()
}

fn newer_conditions(status: &Value) -> &[Value] {
    status["conditions"].as_array().map_or(&[], Vec::as_slice)
}

fn older_conditions(status: &Value) -> Vec<LegacyCondition> {
    Vec::deserialize(&status["deprecated"]["v1beta1"]["conditions"]).unwrap_or_default()
}
