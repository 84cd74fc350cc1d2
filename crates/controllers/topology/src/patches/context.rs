//! The variables that one part of a cluster sees, builtin ones included.

use std::{collections::BTreeMap, fmt};

use keelwright_api::annotations::{CONVERSION_DATA, LAST_APPLIED, UPGRADE_STEP};
use keelwright_api::cluster::{
    Cluster, ClusterVariable, ControlPlaneTopology, MachineDeploymentTopology, MachinePoolTopology, Topology,
};
use serde_json::{Value, json};

use crate::json::drop_unset;
use crate::variables::BUILTIN;

/// What `valueFrom.variable` may name below `builtin`, by group.
const NAMES: [(&str, &str); 9] = [
    ("cluster", "name namespace uid metadata.labels metadata.annotations"),
    ("cluster.topology", "version class classNamespace classRef.name classRef.namespace"),
    ("cluster.network", "serviceDomain services pods"),
    ("controlPlane", PART),
    ("controlPlane", "machineTemplate.infrastructureRef.name"),
    ("machineDeployment", PART),
    ("machineDeployment", WORKERS),
    ("machinePool", PART),
    ("machinePool", WORKERS),
];
const PART: &str = "name replicas version metadata.labels metadata.annotations";
const WORKERS: &str = "class topologyName bootstrap.configRef.name infrastructureRef.name";

/// Bookkeeping changes without the user's doing, so it must not reach a machine's template.
const HIDDEN_ANNOTATIONS: [&str; 4] = ["keelwright.io/", LAST_APPLIED, CONVERSION_DATA, UPGRADE_STEP];

pub(super) fn is_builtin(variable: &str) -> bool {
    let Some(path) = variable.strip_prefix("builtin.") else { return variable == BUILTIN };
    NAMES.iter().any(|(group, names)| {
        let name = path.strip_prefix(group).and_then(|rest| rest.strip_prefix('.'));
        path == *group || names.split(' ').any(|listed| Some(listed) == name)
    })
}

/// Whose template is patched, and the variables that the patches see.
pub(crate) struct PatchContext {
    pub(super) target: Target,
    pub(super) variables: Value,
}

/// Whose templates are being patched.
pub(super) enum Target {
    Infrastructure,
    ControlPlane,
    MachineDeployment { name: String, class: String },
    MachinePool { name: String, class: String },
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Infrastructure => f.write_str("the cluster"),
            Self::ControlPlane => f.write_str("the control plane"),
            Self::MachineDeployment { name, .. } => write!(f, "the workers {name}"),
            Self::MachinePool { name, .. } => write!(f, "the pool {name}"),
        }
    }
}

/// The control plane or a group of workers as it is about to be, before patches.
pub(crate) struct GroupBuiltins<'a> {
    pub(crate) name: &'a str,
    /// The version that it gets now, which lags the topology's during an upgrade.
    pub(crate) version: &'a str,
    pub(crate) labels: &'a BTreeMap<String, String>,
    pub(crate) annotations: &'a BTreeMap<String, String>,
    /// The names of its current templates. A pool has the objects themselves in their place.
    pub(crate) infrastructure_template: Option<&'a str>,
    pub(crate) bootstrap_template: Option<&'a str>,
}

impl PatchContext {
    /// For the infrastructure cluster's template. `topology` is the Cluster's, with its defaults.
    pub(crate) fn cluster(cluster: &Cluster, topology: &Topology) -> Self {
        let meta = &cluster.metadata;
        let network = &cluster.spec.cluster_network;
        let none = BTreeMap::new();
        let class = &topology.class_ref;
        let class_namespace = class.namespace.as_ref().or(meta.namespace.as_ref());
        let builtins = json!({
            "name": meta.name,
            "namespace": meta.namespace,
            "uid": meta.uid,
            "metadata": metadata(meta.labels.as_ref().unwrap_or(&none), meta.annotations.as_ref().unwrap_or(&none)),
            "topology": {
                "version": topology.version,
                "class": class.name,
                "classNamespace": class_namespace,
                "classRef": { "name": class.name, "namespace": class_namespace },
            },
            "network": {
                "serviceDomain": network.service_domain,
                "services": network.services.as_ref().map(|ranges| &ranges.cidr_blocks),
                "pods": network.pods.as_ref().map(|ranges| &ranges.cidr_blocks),
            },
        });
        let empty = Self { target: Target::Infrastructure, variables: json!({ BUILTIN: {} }) };
        empty.with(Target::Infrastructure, &topology.variables, "cluster", builtins)
    }

    /// From the cluster's context: for the control plane's template and its machine template.
    pub(crate) fn control_plane(&self, topology: &ControlPlaneTopology, part: &GroupBuiltins) -> Self {
        let mut builtins = part.builtins(topology.replicas);
        builtins["machineTemplate"] =
            json!({ "infrastructureRef": { "name": part.infrastructure_template } });
        self.with(Target::ControlPlane, &topology.variables.overrides, "controlPlane", builtins)
    }

    /// From the cluster's context: for a MachineDeployment's bootstrap and machine templates.
    pub(crate) fn machine_deployment(
        &self,
        topology: &MachineDeploymentTopology,
        part: &GroupBuiltins,
    ) -> Self {
        let builtins = part.worker_builtins(topology.replicas, &topology.class, &topology.name);
        let target = Target::MachineDeployment { name: topology.name.clone(), class: topology.class.clone() };
        self.with(target, &topology.variables.overrides, "machineDeployment", builtins)
    }

    /// From the cluster's context: for a MachinePool's bootstrap and infrastructure templates.
    pub(crate) fn machine_pool(&self, topology: &MachinePoolTopology, part: &GroupBuiltins) -> Self {
        let builtins = part.worker_builtins(topology.replicas, &topology.class, &topology.name);
        let target = Target::MachinePool { name: topology.name.clone(), class: topology.class.clone() };
        self.with(target, &topology.variables.overrides, "machinePool", builtins)
    }

    /// Adds `values` and one group of builtin variables. A value replaces an earlier one, and is not merged with it.
    fn with(&self, target: Target, values: &[ClusterVariable], group: &str, mut builtins: Value) -> Self {
        let mut variables = self.variables.clone();
        for ClusterVariable { name, value } in values.iter().filter(|variable| variable.name != BUILTIN) {
            variables[name] = value.clone();
        }
        drop_unset(&mut builtins);
        variables[BUILTIN][group] = builtins;
        Self { target, variables }
    }
}

impl GroupBuiltins<'_> {
    fn builtins(&self, replicas: Option<i32>) -> Value {
        let metadata = metadata(self.labels, self.annotations);
        json!({ "name": self.name, "version": self.version, "replicas": replicas, "metadata": metadata })
    }

    fn worker_builtins(&self, replicas: Option<i32>, class: &str, entry: &str) -> Value {
        let mut builtins = self.builtins(replicas);
        builtins["class"] = json!(class);
        builtins["topologyName"] = json!(entry);
        builtins["bootstrap"] = json!({ "configRef": { "name": self.bootstrap_template } });
        builtins["infrastructureRef"] = json!({ "name": self.infrastructure_template });
        builtins
    }
}

fn metadata(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> Value {
    let is_shown = |key: &str| !HIDDEN_ANNOTATIONS.iter().any(|hidden| key.starts_with(hidden));
    let annotations: BTreeMap<_, _> = annotations.iter().filter(|(key, _)| is_shown(key)).collect();
    json!({ "labels": labels, "annotations": annotations })
}
