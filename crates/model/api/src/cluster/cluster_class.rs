//! The kind ClusterClass.

use kube::CustomResource;

use super::*;
use crate::{meta::*, schema::*};

impl ClusterClass {
    /// The condition that says whether the variables' schemas can be used.
    pub const VARIABLES_READY: &str = "VariablesReady";
    /// The condition that says whether each template is named at its provider's newest API version.
    pub const REF_VERSIONS_UP_TO_DATE: &str = "RefVersionsUpToDate";
}

impl ClusterClassSpec {
    pub fn machine_deployment_class(&self, class: &str) -> Option<&MachineDeploymentClass> {
        self.workers.machine_deployments.iter().find(|candidate| candidate.class == class)
    }

    pub fn machine_pool_class(&self, class: &str) -> Option<&MachinePoolClass> {
        self.workers.machine_pools.iter().find(|candidate| candidate.class == class)
    }

    /// The templates that clusters are stamped from, each with the path of its reference.
    pub fn template_refs(&self) -> Vec<(String, &ClassTemplateRef)> {
        let at = |path: &str| format!("spec.{path}.templateRef");
        let mut all = vec![
            (at("infrastructure"), &self.infrastructure.template_ref),
            (at("controlPlane"), &self.control_plane.template_ref),
        ];
        if let Some(machines) = &self.control_plane.machine_infrastructure {
            all.push((at("controlPlane.machineInfrastructure"), &machines.template_ref));
        }
        let deployments = self.workers.machine_deployments.iter().enumerate().map(|(index, class)| {
            (format!("machineDeployments[{index}]"), &class.bootstrap, &class.infrastructure)
        });
        let pools = (self.workers.machine_pools.iter().enumerate()).map(|(index, class)| {
            (format!("machinePools[{index}]"), &class.bootstrap, &class.infrastructure)
        });
        for (class, bootstrap, infrastructure) in deployments.chain(pools) {
            all.push((at(&format!("workers.{class}.bootstrap")), &bootstrap.template_ref));
            all.push((at(&format!("workers.{class}.infrastructure")), &infrastructure.template_ref));
        }
        all
    }
}

impl ClassTemplateRef {
    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }
}

objects! {
    /// The shape that the clusters of this class share.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "ClusterClass", shortname = "cc")]
    #[kube(namespaced, status = "ClusterClassStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A blueprint for clusters. A Cluster names it in spec.topology, and is kept in line with it.")]
    pub struct ClusterClassSpec {
        required {
            /// What all machines of a cluster share, such as a network and a load balancer.
            infrastructure: InfrastructureClass,
            /// The control plane of each cluster.
            control_plane: ControlPlaneClass,
        }
        optional {
            /// The sorts of workers that a Cluster can ask for.
            workers: WorkersClass,
            /// The settings that each Cluster can give its own values.
            variables: Vec<ClusterClassVariable> where list(1000),
            /// Edits to the templates, made in this order for each cluster.
            patches: Vec<ClusterClassPatch> where list(1000),
            /// The versions that a Cluster may ask for, oldest first and with no minor release missing. With
            /// this list, an upgrade may cross several minor releases: it passes through each in turn.
            kubernetes_versions: Vec<String> where list(100).of(text(256)),
            /// Hands the choice of upgrade steps to a runtime extension. Not supported.
            upgrade: ClusterClassUpgrade,
            /// Further conditions of each Cluster that must be good for it to be Available. A Cluster's own
            /// gates replace these.
            availability_gates: Vec<ConditionGate> where gates(),
        }
    }

    /// Names a template in the namespace of the ClusterClass.
    #[derive(Eq, Hash, PartialOrd, Ord)]
    pub struct ClassTemplateRef {
        required {
            /// The API group and version in which the template is read and patched.
            api_version: String where group_and_version(),
            /// The template's kind, which ends in Template.
            kind: String where kind_name(),
            /// The template's name.
            name: String where dns_name(253),
        }
    }

    /// A template that each cluster gets its own copy of.
    pub struct ClassTemplate {
        required {
            /// The template.
            template_ref: ClassTemplateRef,
        }
    }

    /// How an object that is made from the class is named.
    pub struct ClassNaming where (not_empty()) {
        optional {
            /// A Go template that can use .cluster.name and .random, and for workers also
            /// .machineDeployment.topologyName or .machinePool.topologyName. A name longer than 63
            /// characters is cut.
            template: Option<String> where text(1024),
        }
    }

    /// The shared infrastructure of each cluster.
    pub struct InfrastructureClass {
        required {
            /// The provider's cluster template, such as a DevClusterTemplate.
            template_ref: ClassTemplateRef,
        }
        optional {
            /// How the infrastructure object is named.
            naming: ClassNaming,
        }
    }

    /// The control plane of each cluster. A Cluster's own settings win over these.
    pub struct ControlPlaneClass {
        required {
            /// The provider's control plane template, such as a KubeadmControlPlaneTemplate.
            template_ref: ClassTemplateRef,
        }
        optional {
            /// Labels and annotations for the control plane and its Machines.
            metadata: TemplateMeta,
            /// The hosts to run on. Leave it out only for a control plane that has no Machines.
            machine_infrastructure: Option<ClassTemplate>,
            /// How the Machines' health is checked.
            health_check: ControlPlaneClassHealthCheck,
            /// How the control plane object is named.
            naming: ClassNaming,
            /// Time limits for deleting a Machine.
            deletion: MachineDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
            /// Further conditions of each Machine that must be good for it to be Ready.
            readiness_gates: Vec<ConditionGate> where gates(),
        }
    }

    /// The health check that each control plane gets, unless its Cluster says otherwise.
    pub struct ControlPlaneClassHealthCheck where (not_empty()) {
        optional {
            /// What makes a Machine unhealthy.
            checks: HealthChecks,
            /// What is done about unhealthy Machines.
            remediation: HealthCheckRemediation,
        }
    }

    /// The sorts of workers that a class offers.
    pub struct WorkersClass where (not_empty()) {
        optional {
            /// The sorts of MachineDeployment.
            machine_deployments: Vec<MachineDeploymentClass> where list(100).keyed_by(&["class"]),
            /// The sorts of MachinePool.
            machine_pools: Vec<MachinePoolClass> where list(100).keyed_by(&["class"]),
        }
    }

    /// One sort of MachineDeployment. A Cluster's own settings win over these.
    pub struct MachineDeploymentClass {
        required {
            /// The name by which a Cluster asks for it.
            class: String where text(256),
            /// How a host becomes a Node, such as a KubeadmConfigTemplate.
            bootstrap: ClassTemplate,
            /// The hosts to run on, such as a DevMachineTemplate.
            infrastructure: ClassTemplate,
        }
        optional {
            /// Labels and annotations for the MachineDeployment and its Machines.
            metadata: TemplateMeta,
            /// How the Machines' health is checked.
            health_check: MachineDeploymentClassHealthCheck,
            /// The failure domain to place the Machines in.
            failure_domain: Option<String> where text(256),
            /// How the MachineDeployment is named.
            naming: ClassNaming,
            /// The order and time limits for deleting Machines.
            deletion: MachineDeploymentTopologyDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
            /// How long a Machine must be Ready before it is Available.
            min_ready_seconds: Option<i32> where at_least(0),
            /// Further conditions of each Machine that must be good for it to be Ready.
            readiness_gates: Vec<ConditionGate> where gates(),
            /// How Machines are replaced.
            rollout: MachineDeploymentClassRollout,
        }
    }

    /// The health check that each MachineDeployment gets, unless its Cluster says otherwise.
    pub struct MachineDeploymentClassHealthCheck where (not_empty()) {
        optional {
            /// What makes a Machine unhealthy.
            checks: HealthChecks,
            /// What is done about unhealthy Machines.
            remediation: MachineDeploymentTopologyRemediation,
        }
    }

    /// How the Machines of a sort of MachineDeployment are replaced.
    pub struct MachineDeploymentClassRollout where (not_empty()) {
        optional {
            /// A rolling update if left out.
            strategy: Option<RolloutStrategy>,
        }
    }

    /// One sort of MachinePool.
    pub struct MachinePoolClass {
        required {
            /// The name by which a Cluster asks for it.
            class: String where text(256),
            /// How a host becomes a Node.
            bootstrap: ClassTemplate,
            /// The provider's pool of hosts.
            infrastructure: ClassTemplate,
        }
        optional {
            /// Labels and annotations for the MachinePool.
            metadata: TemplateMeta,
            /// The failure domains to spread the machines over.
            failure_domains: Vec<String> where list(100).or_empty().of(text(256)),
            /// How the MachinePool is named.
            naming: ClassNaming,
            /// Time limits for deleting a machine.
            deletion: MachineDeletion,
            /// Taints for the Nodes.
            taints: Vec<MachineTaint> where machine_taints(),
            /// How long a machine must be Ready before it is Available.
            min_ready_seconds: Option<i32> where at_least(0),
        }
    }

    /// Who chooses the steps of an upgrade.
    pub struct ClusterClassUpgrade where (not_empty()) {
        optional {
            /// A runtime extension does.
            external: ExternalUpgrade,
        }
    }

    /// The runtime extension that chooses the steps of an upgrade.
    pub struct ExternalUpgrade where (not_empty()) {
        optional {
            /// The name of the extension's handler.
            generate_upgrade_plan_extension: Option<String> where text(512),
        }
    }

    /// The class as last observed.
    pub struct ClusterClassStatus where (not_empty()) {
        optional {
            /// What is known about the class: VariablesReady, RefVersionsUpToDate and Paused.
            conditions: Conditions,
            /// The variables that a Cluster can set, sorted by name.
            variables: Vec<ClusterClassStatusVariable> where list(1000).or_empty(),
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64> where at_least(1),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyConditions>,
        }
    }
}
