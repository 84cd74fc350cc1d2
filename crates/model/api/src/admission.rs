//! Defaults and validation that a schema cannot express, as pure functions over JSON.
//!
//! The API server calls `mutate`, then checks the schema and its CEL rules, then calls `validate`.

mod addons;
mod checks;
mod cluster;
mod control_plane;
mod defaults;
mod dev;
mod health;
mod hosts;
mod kubeadm_config;
mod machines;
mod openstack;
mod refusal;
#[cfg(test)]
mod tests;
mod topology;

pub use checks::template_meta as check_metadata;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
pub use refusal::{Field, Refusal};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use self::defaults::Draft;
use crate::{addons::*, bootstrap::*, cluster::*, control_plane::*, dev::*, hosts::*, openstack::*};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

/// A write that the API server asks about.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub operation: Operation,
    /// The object as it would be stored. Absent for a deletion.
    pub object: Option<&'a Value>,
    /// The object as it is stored. Absent for a creation.
    pub old: Option<&'a Value>,
}

/// Returns the whole object with its defaults filled in.
pub type Mutate = fn(&Request) -> Result<Value, Refusal>;
/// Returns the warnings.
pub type Validate = fn(&Request) -> Result<Vec<String>, Refusal>;

/// The hooks of one kind. None of them refuses an update for what it leaves as it is.
#[derive(Clone, Debug)]
pub struct Rules {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub kind: String,
    pub mutate: Option<Mutate>,
    pub validate: Option<Validate>,
    /// Whether `validate` must be asked about deletions too.
    pub guards_deletion: bool,
}

/// The hooks of every kind that has any.
pub fn rules() -> Vec<Rules> {
    vec![
        Rules { guards_deletion: true, ..Rules::of::<Cluster>().validate(cluster::validate) }
            .mutate(|request| request.fill(cluster::default)),
        Rules::of::<ClusterClass>().validate(|request| request.check(topology::check_class)),
        Rules::of::<Machine>()
            .mutate(|request| request.fill(machines::default_machine))
            .validate(|request| request.check(machines::check_machine)),
        Rules::of::<MachineSet>()
            .mutate(|request| request.fill(machines::default_set))
            .validate(|request| request.check(machines::check_set)),
        Rules::of::<MachineDeployment>()
            .mutate(|request| request.fill(machines::default_deployment))
            .validate(|request| request.check(machines::check_deployment)),
        Rules::of::<MachinePool>()
            .mutate(|request| request.fill(machines::default_pool))
            .validate(|request| request.check(machines::check_pool)),
        Rules::of::<MachineHealthCheck>()
            .mutate(|request| request.fill(health::default_health_check))
            .validate(|request| request.check(health::check_health_check)),
        Rules::of::<MachineDrainRule>().validate(|request| request.check(health::check_drain_rule)),
        Rules::of::<ClusterResourceSet>()
            .mutate(|request| request.fill(addons::default))
            .validate(|request| request.check(addons::check)),
        Rules::of::<KubeadmConfig>().validate(|request| request.check(kubeadm_config::check_config)),
        Rules::of::<KubeadmConfigTemplate>()
            .validate(|request| request.check(kubeadm_config::check_template)),
        Rules::of::<KubeadmControlPlane>()
            .mutate(|request| request.fill(control_plane::default))
            .validate(|request| request.check(control_plane::check)),
        Rules::of::<KubeadmControlPlaneTemplate>()
            .validate(|request| request.check(control_plane::check_template)),
        Rules::of::<DevClusterTemplate>()
            .mutate(|request| request.fill(dev::default_cluster_template))
            .validate(|request| request.check(dev::check_cluster_template)),
        Rules::of::<DevCluster>()
            .mutate(|request| request.fill(dev::default_cluster))
            .validate(|request| request.check(dev::check_cluster)),
        Rules::of::<DevMachine>().mutate(|request| request.fill(dev::default_machine)),
        Rules::of::<DevMachineTemplate>()
            .mutate(|request| request.fill(dev::default_template))
            .validate(|request| request.check(dev::check_template)),
        Rules::of::<DevMachinePoolTemplate>().validate(|request| request.check(dev::check_pool_template)),
        Rules::of::<Host>().validate(|request| request.check(hosts::check_host)),
        Rules::of::<HostClusterTemplate>().validate(|request| request.check(hosts::check_cluster_template)),
        Rules::of::<HostMachine>().validate(|request| request.check(hosts::check_machine)),
        Rules::of::<HostMachineTemplate>().validate(|request| request.check(hosts::check_machine_template)),
        Rules::of::<OpenStackCluster>().validate(openstack::validate_cluster),
        Rules::of::<OpenStackClusterTemplate>()
            .validate(|request| request.check(openstack::check_cluster_template)),
        Rules::of::<OpenStackMachine>().validate(|request| request.check(openstack::check_machine)),
        Rules::of::<OpenStackMachineTemplate>()
            .validate(|request| request.check(openstack::check_machine_template)),
        Rules::of::<OpenStackServer>().validate(|request| request.check(openstack::check_server)),
    ]
}

impl Rules {
    fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self {
            group: K::group(&()).into_owned(),
            version: K::version(&()).into_owned(),
            plural: K::plural(&()).into_owned(),
            kind: K::kind(&()).into_owned(),
            mutate: None,
            validate: None,
            guards_deletion: false,
        }
    }

    fn mutate(self, hook: Mutate) -> Self {
        Self { mutate: Some(hook), ..self }
    }

    fn validate(self, hook: Validate) -> Self {
        Self { validate: Some(hook), ..self }
    }
}

/// What validation reads of an object.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject<S: Default> {
    metadata: ObjectMeta,
    spec: S,
}

/// Notes an object's problems under the root field. An update also gives the stored spec.
type Check<S> = fn(&Field, &Subject<S>, Option<&S>);

impl Request<'_> {
    /// Refusing such an update could keep a finalizer in place, and so block a deletion or move for ever.
    pub fn keeps_spec(&self) -> bool {
        self.object.zip(self.old).is_some_and(|(new, old)| new["spec"] == old["spec"])
    }

    fn fill(&self, defaults: fn(&mut Draft) -> Result<(), Refusal>) -> Result<Value, Refusal> {
        let mut draft = Draft::new(self.object.cloned().unwrap_or_default(), self.old);
        draft.label_with_cluster();
        // A new default would turn the update into one that `check` may refuse.
        if !self.keeps_spec() {
            defaults(&mut draft)?;
        }
        Ok(draft.into_object())
    }

    fn check<S: Default + DeserializeOwned>(&self, check: Check<S>) -> Result<Vec<String>, Refusal> {
        let Some(object) = self.object.filter(|_| !self.keeps_spec()) else { return Ok(Vec::new()) };
        let new = Subject::deserialize(object)
            .map_err(|error| Refusal::of("spec", format!("cannot be read: {error}")))?;
        let old = self.old.and_then(|old| Subject::<S>::deserialize(old).ok());

        let (mut found, warnings) =
            Refusal::collect_with_warnings(|root| check(root, &new, old.as_ref().map(|old| &old.spec)));
        // A flaw that was stored earlier must not keep the user from pausing or scaling.
        if let Some((old, stored)) = old.zip(self.old) {
            let known = Refusal::collect(|root| check(root, &old, None));
            found.excuse(&known, |pointer| object.pointer(pointer) == stored.pointer(pointer));
        }
        found.into_result().map(|()| warnings)
    }
}
