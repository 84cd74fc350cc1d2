//! A control plane of any provider, through the fields that the contract names.

use keelwright_api::cluster::{ClassTemplateRef, ControlPlaneClass, ControlPlaneTopology};
use keelwright_api::labels;
use keelwright_api::meta::TemplateMeta;
use keelwright_contract::provider::Contract;
use keelwright_engine::{Intent, Wait};
use keelwright_object::{ApiObject, Object};
use serde_json::{Value, json};

use super::{ClusterRenderer, MachineGroup, deletion, merged, own_or_inherited};
use crate::cluster::current::reference_to;
use crate::json::drop_unset;
use crate::patches::{GroupBuiltins, PatchContext};

pub(in crate::cluster) struct ControlPlane<'a> {
    renderer: &'a ClusterRenderer<'a>,
    class: &'a ControlPlaneClass,
    topology: &'a ControlPlaneTopology,
    live: Option<&'a Object>,
    name: String,
    /// For the control plane and its Machines.
    metadata: TemplateMeta,
}

impl<'a> ControlPlane<'a> {
    pub(in crate::cluster) fn new(
        renderer: &'a ClusterRenderer<'a>,
        live: Option<&'a Object>,
    ) -> Result<Self, Wait> {
        let class = &renderer.resolved.class().control_plane;
        let topology = &renderer.topology.control_plane;
        let name = renderer.part_name(
            renderer.cluster.spec.control_plane_ref.as_ref(),
            &class.naming,
            "control plane",
        )?;
        let metadata = merged([&class.metadata, &topology.metadata, &renderer.topology_labels(None)]);
        Ok(Self { renderer, class, topology, live, name, metadata })
    }

    /// The contract's `spec.machineTemplate`. What neither the Cluster nor the class sets is null.
    fn machine_template(&self, template: Option<&Object>) -> Value {
        let (own, class) = (self.topology, self.class);
        let unless_empty = |list: Value| Some(list).filter(|list| *list != json!([]));
        let gates = unless_empty(json!(own_or_inherited(&own.readiness_gates, &class.readiness_gates)));
        let taints = unless_empty(json!(own_or_inherited(&own.taints, &class.taints)));
        let deletion = deletion(&own.deletion, &class.deletion);
        let metadata = template.map(|_| &self.metadata);
        let duration = |seconds: Option<i32>| seconds.map(|seconds| format!("{seconds}s"));
        match self.renderer.resolved.contract {
            Contract::V1Beta2 => json!({
                "metadata": metadata,
                "spec": {
                    "infrastructureRef": template.map(reference_to),
                    "readinessGates": gates,
                    "taints": taints,
                    "deletion": deletion,
                },
            }),
            Contract::V1Beta1 => json!({
                "metadata": metadata,
                "infrastructureRef": template.map(|template| self.versioned_reference(template)),
                "readinessGates": gates,
                "taints": taints,
                "nodeDrainTimeout": duration(deletion.node_drain_timeout_seconds),
                "nodeVolumeDetachTimeout": duration(deletion.node_volume_detach_timeout_seconds),
                "nodeDeletionTimeout": duration(deletion.node_deletion_timeout_seconds),
            }),
        }
    }

    /// The reference keeps its API version while it names the same template: a provider may take any change
    /// of it for a reason to replace Machines.
    fn versioned_reference(&self, template: &Object) -> Value {
        let present = self.live.and_then(|live| live.body.pointer("/spec/machineTemplate/infrastructureRef"));
        let kept = present.filter(|present| present["name"] == template.name());
        json!({
            "apiVersion": kept.map_or_else(|| template.resource.api_version().into(), |kept| kept["apiVersion"].clone()),
            "kind": template.resource.kind,
            "namespace": template.namespace(),
            "name": template.name(),
        })
    }
}

impl MachineGroup for ControlPlane<'_> {
    fn entry(&self) -> Option<&str> {
        None
    }

    fn sources(&self) -> Vec<&ClassTemplateRef> {
        self.class.machine_infrastructure.iter().map(|machines| &machines.template_ref).collect()
    }

    fn patch_context(&self, version: &str, templates: &[String]) -> Result<PatchContext, Wait> {
        let unpatched = self.renderer.instance(
            self.renderer.source(&self.class.template_ref)?,
            &self.name,
            &self.metadata,
        );
        let part = GroupBuiltins {
            name: &self.name,
            version,
            labels: &unpatched.metadata.labels.unwrap_or_default(),
            annotations: &unpatched.metadata.annotations.unwrap_or_default(),
            infrastructure_template: templates.first().map(String::as_str),
            bootstrap_template: None,
        };
        Ok(self.renderer.patch_context.control_plane(self.topology, &part))
    }

    fn render(
        &self,
        version: &str,
        patch_context: &PatchContext,
        templates: &[Intent],
    ) -> Result<Intent, Wait> {
        let template = self.renderer.patched(&self.class.template_ref, &self.name, patch_context)?;
        let mut object = self.renderer.instance(&template, &self.name, &self.metadata);
        let mut decided = json!({ "spec": {
            "version": version,
            "replicas": self.topology.replicas,
            "rollout": { "after": self.topology.rollout.after },
            "machineTemplate": self.machine_template(templates.first().map(Intent::object)),
        } });
        // In a merge patch, a null would remove the template's value.
        drop_unset(&mut decided);
        json_patch::merge(&mut object.body, &decided);
        Ok(Intent::new(object))
    }

    fn health_check(&self) -> Option<Intent> {
        let (own, class) = (&self.topology.health_check, &self.class.health_check);
        if own.enabled == Some(false) {
            return None;
        }
        let (checks, remediation) = if own.is_defined() {
            (&own.checks, &own.remediation)
        } else if *class != Default::default() {
            (&class.checks, &class.remediation)
        } else {
            return None;
        };
        Some(self.renderer.health_check(&self.name, (labels::CONTROL_PLANE, ""), checks, remediation))
    }
}
