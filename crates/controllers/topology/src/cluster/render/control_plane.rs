//! A control plane of any provider, through the fields that the contract names.

use keelwright_api::cluster::{ClassTemplateRef, ControlPlaneClass, ControlPlaneTopology};
use keelwright_api::labels;
use keelwright_api::meta::TemplateMeta;
use keelwright_contract::provider::Contract;
use keelwright_engine::{Intent, Wait};
use keelwright_object::{ApiObject, Object};
use serde_json::{Value, json};

use super::{Group, Site, deletion, merged, own_or_inherited};
use crate::cluster::current::reference_to;
use crate::patches::{Part, Scope};

pub(in crate::cluster) struct ControlPlane<'a> {
    site: &'a Site<'a>,
    class: &'a ControlPlaneClass,
    topology: &'a ControlPlaneTopology,
    live: Option<&'a Object>,
    name: String,
    /// For the control plane and its Machines.
    metadata: TemplateMeta,
}

impl<'a> ControlPlane<'a> {
    pub(in crate::cluster) fn new(site: &'a Site<'a>, live: Option<&'a Object>) -> Result<Self, Wait> {
        let (class, topology) = (&site.blueprint.class().control_plane, &site.topology.control_plane);
        let name =
            site.part_name(site.cluster.spec.control_plane_ref.as_ref(), &class.naming, "control plane")?;
        let metadata = merged([&class.metadata, &topology.metadata, &site.marks(None)]);
        Ok(Self { site, class, topology, live, name, metadata })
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
        match self.site.blueprint.contract {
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

impl Group for ControlPlane<'_> {
    fn entry(&self) -> Option<&str> {
        None
    }

    fn sources(&self) -> Vec<&ClassTemplateRef> {
        self.class.machine_infrastructure.iter().map(|machines| &machines.template_ref).collect()
    }

    fn scope(&self, version: &str, templates: &[String]) -> Result<Scope, Wait> {
        let unpatched =
            self.site.instance(self.site.source(&self.class.template_ref)?, &self.name, &self.metadata);
        let part = Part {
            name: &self.name,
            version,
            labels: &unpatched.metadata.labels.unwrap_or_default(),
            annotations: &unpatched.metadata.annotations.unwrap_or_default(),
            infrastructure_template: templates.first().map(String::as_str),
            bootstrap_template: None,
        };
        Ok(self.site.scope.control_plane(self.topology, &part))
    }

    fn render(&self, version: &str, scope: &Scope, templates: &[Intent]) -> Result<Intent, Wait> {
        let template = self.site.patched(&self.class.template_ref, &self.name, scope)?;
        let mut object = self.site.instance(&template, &self.name, &self.metadata);
        let decided = json!({ "spec": {
            "version": version,
            "replicas": self.topology.replicas,
            "rollout": { "after": self.topology.rollout.after },
            "machineTemplate": self.machine_template(templates.first().map(Intent::object)),
        } });
        json_patch::merge(&mut object.body, &without_blanks(decided));
        Ok(Intent::new(object))
    }

    fn health_check(&self) -> Option<Intent> {
        let (own, class) = (&self.topology.health_check, &self.class.health_check);
        let (checks, remediation) = match own.is_defined() {
            _ if own.enabled == Some(false) => return None,
            true => (&own.checks, &own.remediation),
            false if *class != Default::default() => (&class.checks, &class.remediation),
            false => return None,
        };
        Some(self.site.health_check(&self.name, (labels::CONTROL_PLANE, ""), checks, remediation))
    }
}

/// Drops nulls, and the objects that hold nothing else, so that merging leaves the template's values there.
fn without_blanks(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    let members = members.into_iter().map(|(name, member)| (name, without_blanks(member)));
    members.filter(|(_, member)| !member.is_null() && *member != json!({})).collect()
}
