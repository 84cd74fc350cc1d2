//! A MachineDeployment.

use keelwright_api::cluster::{
    Bootstrap, ClassTemplateRef, MachineDeployment, MachineDeploymentClass, MachineDeploymentRemediation,
    MachineDeploymentRollout, MachineDeploymentSpec, MachineDeploymentTopology, MachineSetDeletion,
    MachineSpec, MachineTemplate,
};
use keelwright_api::labels;
use keelwright_api::meta::TemplateMeta;
use keelwright_engine::{Intent, Wait};
use keelwright_object::{ApiObject, Object};
use serde_json::json;

use super::{ClusterRenderer, MachineGroup, deletion, own_or_inherited, selector, worker_metadata};
use crate::cluster::current::reference_to;
use crate::cluster::failed;
use crate::patches::{GroupBuiltins, PatchContext};

const DEFAULT_NAME: &str = "{{ .cluster.name }}-{{ .machineDeployment.topologyName }}-{{ .random }}";

pub(in crate::cluster) struct DeploymentGroup<'a> {
    renderer: &'a ClusterRenderer<'a>,
    class: &'a MachineDeploymentClass,
    entry: &'a MachineDeploymentTopology,
    name: String,
    /// For the MachineDeployment and its Machines.
    metadata: TemplateMeta,
}

impl<'a> DeploymentGroup<'a> {
    pub(in crate::cluster) fn new(
        renderer: &'a ClusterRenderer<'a>,
        entry: &'a MachineDeploymentTopology,
        live: Option<&MachineDeployment>,
    ) -> Result<Self, Wait> {
        let class = renderer.resolved.class().machine_deployment_class(&entry.class);
        let class = class.ok_or_else(|| failed(format!("The class has no worker class {}", entry.class)))?;
        let name = match live {
            Some(live) => live.name().to_owned(),
            None => {
                let values = json!({ "machineDeployment": { "topologyName": entry.name } });
                renderer.name(&class.naming, DEFAULT_NAME, &format!("worker group {}", entry.name), values)?
            }
        };
        let metadata =
            worker_metadata([&class.metadata, &entry.metadata, &renderer.topology_labels(Some(&entry.name))]);
        Ok(Self { renderer, class, entry, name, metadata })
    }
}

impl MachineGroup for DeploymentGroup<'_> {
    fn entry(&self) -> Option<&str> {
        Some(&self.entry.name)
    }

    fn sources(&self) -> Vec<&ClassTemplateRef> {
        vec![&self.class.infrastructure.template_ref, &self.class.bootstrap.template_ref]
    }

    fn patch_context(&self, version: &str, templates: &[String]) -> Result<PatchContext, Wait> {
        let part = GroupBuiltins {
            name: &self.name,
            version,
            labels: &self.metadata.labels,
            annotations: &self.metadata.annotations,
            infrastructure_template: templates.first().map(String::as_str),
            bootstrap_template: templates.get(1).map(String::as_str),
        };
        Ok(self.renderer.patch_context.machine_deployment(self.entry, &part))
    }

    fn render(&self, version: &str, _: &PatchContext, templates: &[Intent]) -> Result<Intent, Wait> {
        let Self { renderer, class, entry, .. } = self;
        let mut references = templates.iter().map(|template| reference_to(template.object()));
        let machine = MachineSpec {
            cluster_name: renderer.cluster.name().to_owned(),
            version: Some(version.to_owned()),
            infrastructure_ref: references.next().unwrap_or_default(),
            bootstrap: Bootstrap { config_ref: references.next(), data_secret_name: None },
            provider_id: None,
            failure_domain: entry.failure_domain.clone().or_else(|| class.failure_domain.clone()),
            min_ready_seconds: entry.min_ready_seconds.or(class.min_ready_seconds),
            readiness_gates: own_or_inherited(&entry.readiness_gates, &class.readiness_gates),
            deletion: deletion(&entry.deletion.timeouts, &class.deletion.timeouts),
            taints: own_or_inherited(&entry.taints, &class.taints),
        };
        let max_in_flight = (entry.health_check.remediation.max_in_flight.clone())
            .or_else(|| class.health_check.remediation.max_in_flight.clone());
        let spec = MachineDeploymentSpec {
            cluster_name: machine.cluster_name.clone(),
            selector: selector(renderer.topology_labels(self.entry()).labels),
            template: MachineTemplate { metadata: self.metadata.clone(), spec: machine },
            // Left out, the field is the autoscaler's.
            replicas: entry.replicas,
            rollout: MachineDeploymentRollout {
                after: entry.rollout.after.clone(),
                strategy: entry.rollout.strategy.clone().or_else(|| class.rollout.strategy.clone()),
            },
            remediation: MachineDeploymentRemediation { max_in_flight },
            deletion: MachineSetDeletion { order: entry.deletion.order.or(class.deletion.order) },
            ..MachineDeploymentSpec::default()
        };
        let metadata = renderer.metadata(&self.name, self.metadata.clone());
        Ok(renderer.owned(Object::of(&MachineDeployment { metadata, spec, status: None })))
    }

    fn health_check(&self) -> Option<Intent> {
        let (own, class) = (&self.entry.health_check, &self.class.health_check);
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
        let role = (labels::TOPOLOGY_DEPLOYMENT_NAME, self.entry.name.as_str());
        Some(self.renderer.health_check(&self.name, role, checks, &remediation.health_check))
    }
}
