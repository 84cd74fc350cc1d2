//! What is wrong with a cluster as a whole. One that is being created or rolled gives no finding.

use jiff::SignedDuration;
use keelwright_api::bootstrap::{ClusterConfiguration, KubeadmConfig};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::condition_types::{
    CONTROL_PLANE_AVAILABLE, CONTROL_PLANE_INITIALIZED, ETCD_CLUSTER_HEALTHY, INFRASTRUCTURE_READY,
    REMOTE_CONNECTION_PROBE, WAITING,
};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::{Condition, ContractRef};
use keelwright_api::{annotations, labels};
use keelwright_contract::key_files::{KeyFiles, key_files};
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::manager::Superseded;
use keelwright_kubeadm::reasons;
use keelwright_object::{ApiObject, Key, Object};

use crate::Survey;
use crate::conditions::condition;
use crate::finding::{Found, about};

/// For the parts of a new cluster to come up once its control plane is initialized.
const STARTUP: SignedDuration = SignedDuration::from_mins(5);
/// For the objects of one manifest to be applied.
const APPLYING: SignedDuration = SignedDuration::from_secs(10);

const CONTROL_PLANE: &str = "/spec/controlPlaneRef";
const INFRASTRUCTURE: &str = "/spec/infrastructureRef";

/// Whether controllers keep the Cluster's status current, and mean to keep it running.
pub(crate) fn is_active(cluster: &Object) -> bool {
    let is_paused =
        cluster.body["spec"]["paused"] == true || cluster.annotation(annotations::PAUSED).is_some();
    !is_paused && !cluster.is_deleting()
}

fn is_initialized(cluster: &Object) -> bool {
    cluster.body["status"]["initialization"]["controlPlaneInitialized"] == true
}

impl Survey {
    pub(crate) fn clusters(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| object.resource.is::<Cluster>())
    }

    /// Those that should have all of their parts, which a transfer brings and removes one by one.
    fn whole_clusters(&self) -> impl Iterator<Item = &Object> {
        let is_in_transfer = |cluster: &Object| self.journal.is_some() && !is_active(cluster);
        self.clusters().filter(move |cluster| !cluster.is_deleting() && !is_in_transfer(cluster))
    }

    /// The object that a field of `object` refers to.
    pub(crate) fn referent(&self, object: &Object, pointer: &str) -> Option<&Object> {
        let ContractRef { api_group, kind, name } = object.field(pointer)?;
        let position = self.index().named.get(&(api_group, kind, Key::new(object.namespace(), name)))?;
        self.objects.get(*position)
    }

    pub(crate) fn is_superseded(&self, object: &Object) -> bool {
        let name = if object.resource.is::<Cluster>() {
            Some(object.name())
        } else {
            object.label(labels::CLUSTER_NAME)
        };
        let mut same_name = self
            .clusters()
            .filter(|cluster| cluster.namespace() == object.namespace() && Some(cluster.name()) == name);
        same_name.any(|cluster| Superseded::of(cluster).is_some())
    }

    pub(crate) fn members_of<'a>(&'a self, cluster: &Object) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.index()
            .members
            .get(&cluster.key())
            .into_iter()
            .flatten()
            .map(|position| &self.objects[*position])
    }

    pub(crate) fn machines_of<'a>(&'a self, cluster: &Object) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.members_of(cluster).filter(|member| member.resource.is::<Machine>())
    }

    pub(crate) fn lost_quorum(&self, cluster: &Object) -> Option<Condition> {
        let etcd = condition(self.referent(cluster, CONTROL_PLANE)?, ETCD_CLUSTER_HEALTHY)?;
        (etcd.reason == reasons::QUORUM_LOST.as_str()).then_some(etcd)
    }

    fn missing_part(&self, cluster: &Object, pointer: &str) -> Option<ContractRef> {
        let part: ContractRef = cluster.field(pointer)?;
        let was_read = self.kinds.iter().any(|kind| kind.group == part.api_group && kind.kind == part.kind);
        let is_due = is_initialized(cluster)
            || self.has_lasted(cluster.metadata.creation_timestamp.as_ref(), APPLYING);
        (was_read && is_due && self.referent(cluster, pointer).is_none()).then_some(part)
    }

    /// `None` unless kubeadm runs the Cluster's control plane.
    fn cluster_configuration(&self, cluster: &Object) -> Option<ClusterConfiguration> {
        if let Some(control_plane) = self.referent(cluster, CONTROL_PLANE) {
            let configured = control_plane.field("/spec/kubeadmConfigSpec/clusterConfiguration");
            return control_plane
                .resource
                .is::<KubeadmControlPlane>()
                .then(|| configured.unwrap_or_default());
        }
        let machines = self.machines_of(cluster).filter(|machine| is_control_plane(*machine));
        let configs = machines.filter_map(|machine| self.referent(machine, "/spec/bootstrap/configRef"));
        let configs: Vec<_> = configs.filter(|config| config.resource.is::<KubeadmConfig>()).collect();
        let configured = configs.iter().find_map(|config| config.field("/spec/clusterConfiguration"));
        (!configs.is_empty()).then(|| configured.unwrap_or_default())
    }

    fn missing_key_pairs(&self, cluster: &Object) -> Vec<(Key, KeyFiles)> {
        let (Some(secrets), Some(config)) = (&self.secrets, self.cluster_configuration(cluster)) else {
            return Vec::new();
        };
        let secret_of =
            |files: &KeyFiles| Key::new(cluster.namespace(), files.purpose.secret_name(cluster.name()));
        let needed = key_files(&config).into_iter().map(|files| (secret_of(&files), files));
        needed.filter(|(secret, _)| is_initialized(cluster) && !secrets.contains(secret)).collect()
    }
}

pub(crate) fn lost_quorums(survey: &Survey) -> Vec<Found> {
    let remedy = "Start the hosts of the members that are down, with their disks, and etcd recovers by itself. If they \
                  are lost for good, recover etcd by hand from a surviving member or a snapshot. Keep every control \
                  plane Machine until then";
    let active = survey.clusters().filter(|cluster| is_active(cluster));
    active.filter_map(|cluster| Some(about(cluster, survey.lost_quorum(cluster)?.message, remedy))).collect()
}

pub(crate) fn missing_parts(survey: &Survey) -> Vec<Found> {
    let mut found = Vec::new();
    for cluster in survey.whole_clusters() {
        for (pointer, role) in [(CONTROL_PLANE, "control plane"), (INFRASTRUCTURE, "infrastructure")] {
            let Some(ContractRef { kind, name, .. }) = survey.missing_part(cluster, pointer) else {
                continue;
            };
            let has_machines = survey.machines_of(cluster).any(is_control_plane);
            let remedy = if is_initialized(cluster) && pointer == CONTROL_PLANE && !has_machines {
                "Its Machines are gone too, and etcd with them. Delete the Cluster, and create it again"
            } else {
                "Apply its manifest"
            };
            found.push(about(cluster, format!("Its {role}, {kind} {name}, does not exist"), remedy));
        }
    }
    found
}

pub(crate) fn missing_key_pairs(survey: &Survey) -> Vec<Found> {
    let mut found = Vec::new();
    for cluster in survey.whole_clusters() {
        for (secret, KeyFiles { certificate_path, key_path, .. }) in survey.missing_key_pairs(cluster) {
            let key = key_path.map(|path| format!(" --from-file tls.key={path}")).unwrap_or_default();
            let Key { namespace, name } = &secret;
            let problem = format!("It does not exist, so {cluster:?} can get no new control plane machine");
            let remedy = format!(
                "Run `keelwright restore --from BACKUP`. Without a backup, run `kubectl create secret generic -n \
                 {namespace} {name} --from-file tls.crt={certificate_path}{key}` with those files \
                 of a control plane node"
            );
            found.push(Found { subject: format!("Secret {secret}"), problem, remedy });
        }
    }
    found
}

pub(crate) fn classes_not_applied(survey: &Survey) -> Vec<Found> {
    let describe = |cluster: &Object| {
        let failure = condition(cluster, Cluster::TOPOLOGY_RECONCILED)
            .filter(|reconciled| keelwright_topology::needs_correction(&reconciled.reason))
            .filter(|failure| survey.has_lasted(failure.last_transition_time.as_ref(), APPLYING))?;
        let problem =
            format!("Its ClusterClass cannot be applied, so no edit reaches it: {}", failure.message);
        Some(about(cluster, problem, "Correct what that names, in the class or in spec.topology"))
    };
    survey.clusters().filter(|cluster| is_active(cluster)).filter_map(describe).collect()
}

pub(crate) fn unavailable(survey: &Survey) -> Vec<Found> {
    let has_another_finding = |cluster: &Object| {
        survey.lost_quorum(cluster).is_some()
            || [CONTROL_PLANE, INFRASTRUCTURE].iter().any(|part| survey.missing_part(cluster, part).is_some())
            || !survey.missing_key_pairs(cluster).is_empty()
    };
    let outage = |cluster: &Object| {
        let initialized = condition(cluster, CONTROL_PLANE_INITIALIZED).filter(Condition::is_true)?;
        let causes = [
            (INFRASTRUCTURE_READY, "Its infrastructure is not ready"),
            (REMOTE_CONNECTION_PROBE, "Its API server does not answer"),
            (CONTROL_PLANE_AVAILABLE, "Its control plane is not available"),
        ];
        causes.into_iter().find_map(|(type_, what)| {
            let unmet = condition(cluster, type_).filter(|found| !found.is_true())?;
            let since = &unmet.last_transition_time;
            let has_worked = *since > initialized.last_transition_time;
            let is_overdue = survey.has_lasted(initialized.last_transition_time.as_ref(), STARTUP);
            (has_worked || is_overdue).then(|| format!("{what}: {}", unmet.message))
        })
    };
    let describe = |cluster: &Object| {
        let problem = outage(cluster)?;
        let (namespace, name) = (cluster.namespace(), cluster.name());
        let remedy = format!(
            "{}. `keelwright describe cluster -n {namespace} {name}` shows each part",
            remedy_for_outage(survey, cluster)
        );
        Some(about(cluster, problem, remedy))
    };
    survey
        .clusters()
        .filter(|cluster| is_active(cluster) && !has_another_finding(cluster))
        .filter_map(describe)
        .collect()
}

fn remedy_for_outage(survey: &Survey, cluster: &Object) -> String {
    let mut parts =
        [CONTROL_PLANE, INFRASTRUCTURE].into_iter().filter_map(|part| survey.referent(cluster, part));
    let waiting = survey.referent(cluster, CONTROL_PLANE).and_then(|part| condition(part, WAITING));
    if let Some(part) = parts.find(|part| part.is_deleting()) {
        format!(
            "{part:?} is being deleted, which cannot be taken back. Save what you need from the cluster, and then \
             delete the Cluster and create it again"
        )
    } else if let Some(lost) =
        waiting.filter(|waiting| waiting.reason == reasons::CONTROL_PLANE_LOST.as_str())
    {
        lost.message
    } else if condition(cluster, REMOTE_CONNECTION_PROBE).is_some_and(|probe| probe.is_true()) {
        "Its API server answers. Correct what the conditions of its infrastructure and its control plane Machines name".into()
    } else {
        "Start the control plane hosts or the load balancer that are down, or mend the network to them, and it \
         recovers by itself"
            .into()
    }
}

pub(crate) fn managed_elsewhere(survey: &Survey) -> Vec<Found> {
    let describe = |cluster: &Object| {
        let Superseded { problem, remedy } = Superseded::of(cluster)?;
        Some(about(cluster, problem, remedy))
    };
    survey.clusters().filter_map(describe).collect()
}
