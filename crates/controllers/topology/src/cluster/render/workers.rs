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

use super::{Group, Site, deletion, own_or_inherited, selector, worker_metadata};
use crate::cluster::current::reference_to;
use crate::cluster::failed;
use crate::patches::{Part, Scope};

const DEFAULT_NAME: &str = "{{ .cluster.name }}-{{ .machineDeployment.topologyName }}-{{ .random }}";

pub(in crate::cluster) struct Workers<'a> {
    site: &'a Site<'a>,
    class: &'a MachineDeploymentClass,
    entry: &'a MachineDeploymentTopology,
    name: String,
    /// For the MachineDeployment and its Machines.
    metadata: TemplateMeta,
}

impl<'a> Workers<'a> {
    pub(in crate::cluster) fn new(
        site: &'a Site<'a>,
        entry: &'a MachineDeploymentTopology,
        live: Option<&MachineDeployment>,
    ) -> Result<Self, Wait> {
        let class = site.blueprint.class().machine_deployment_class(&entry.class);
        let class = class.ok_or_else(|| failed(format!("The class has no worker class {}", entry.class)))?;
        let name = match live {
            Some(live) => live.name().to_owned(),
            None => {
                let values = json!({ "machineDeployment": { "topologyName": entry.name } });
                site.name(&class.naming, DEFAULT_NAME, &format!("worker group {}", entry.name), values)?
            }
        };
        let metadata = worker_metadata([&class.metadata, &entry.metadata, &site.marks(Some(&entry.name))]);
        Ok(Self { site, class, entry, name, metadata })
    }
}

impl Group for Workers<'_> {
    fn entry(&self) -> Option<&str> {
        Some(&self.entry.name)
    }

    fn sources(&self) -> Vec<&ClassTemplateRef> {
        vec![&self.class.infrastructure.template_ref, &self.class.bootstrap.template_ref]
    }

    fn scope(&self, version: &str, templates: &[String]) -> Result<Scope, Wait> {
        let part = Part {
            name: &self.name,
            version,
            labels: &self.metadata.labels,
            annotations: &self.metadata.annotations,
            infrastructure_template: templates.first().map(String::as_str),
            bootstrap_template: templates.get(1).map(String::as_str),
        };
        Ok(self.site.scope.machine_deployment(self.entry, &part))
    }

    fn render(&self, version: &str, _: &Scope, templates: &[Intent]) -> Result<Intent, Wait> {
        let Self { site, class, entry, .. } = self;
        let mut references = templates.iter().map(|template| reference_to(template.object()));
        let machine = MachineSpec {
            cluster_name: site.cluster.name().to_owned(),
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
            selector: selector(site.marks(self.entry()).labels),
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
        let metadata = site.metadata(&self.name, self.metadata.clone());
        Ok(site.owned(Object::of(&MachineDeployment { metadata, spec, status: None })))
    }

    fn health_check(&self) -> Option<Intent> {
        let (own, class) = (&self.entry.health_check, &self.class.health_check);
        let (checks, remediation) = match own.is_defined() {
            _ if own.enabled == Some(false) => return None,
            true => (&own.checks, &own.remediation),
            false if *class != Default::default() => (&class.checks, &class.remediation),
            false => return None,
        };
        let role = (labels::TOPOLOGY_DEPLOYMENT_NAME, self.entry.name.as_str());
        Some(self.site.health_check(&self.name, role, checks, &remediation.health_check))
    }
}
