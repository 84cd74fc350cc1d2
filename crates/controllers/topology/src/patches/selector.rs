//! Which templates a patch's definition applies to.

use keelwright_api::cluster::{ClassTemplateRef, ClusterClassSpec, PatchSelector, PatchSelectorClasses};
use serde_json::Value;

use super::context::Target;
use super::error::DefinitionError;

pub(super) struct Selector(pub(super) PatchSelector);

impl Selector {
    pub(super) fn selects(&self, target: &Target, template: &Value) -> bool {
        let PatchSelector { api_version, kind, match_resources: wanted } = &self.0;
        let is_wanted = match target {
            Target::Infrastructure => wanted.infrastructure_cluster == Some(true),
            Target::ControlPlane => wanted.control_plane == Some(true),
            Target::MachineDeployment { class, .. } => {
                names(&wanted.machine_deployment_class).iter().any(|name| covers(name, class))
            }
            Target::MachinePool { class, .. } => {
                names(&wanted.machine_pool_class).iter().any(|name| covers(name, class))
            }
        };
        is_wanted && template["kind"] == **kind && template["apiVersion"] == **api_version
    }

    /// Each part that matches nothing, by its path in the definition. Such a patch would silently stop
    /// applying, and every machine that it had shaped would be replaced.
    pub(super) fn errors(&self, class: &ClusterClassSpec) -> Vec<(String, DefinitionError)> {
        let wanted = &self.0.match_resources;
        let mut parts: Vec<(String, Result<(), DefinitionError>)> = Vec::new();
        if wanted.infrastructure_cluster == Some(true) {
            parts.push((
                "infrastructureCluster".into(),
                self.matches(vec![&class.infrastructure.template_ref]),
            ));
        }
        if wanted.control_plane == Some(true) {
            let machines = class.control_plane.machine_infrastructure.iter().map(|it| &it.template_ref);
            let templates = [&class.control_plane.template_ref].into_iter().chain(machines);
            parts.push(("controlPlane".into(), self.matches(templates.collect())));
        }
        let deployments = class
            .workers
            .machine_deployments
            .iter()
            .map(|it| (&it.class, [&it.bootstrap, &it.infrastructure]));
        let pools =
            class.workers.machine_pools.iter().map(|it| (&it.class, [&it.bootstrap, &it.infrastructure]));
        for (field, wanted, classes) in [
            ("machineDeploymentClass", &wanted.machine_deployment_class, deployments.collect::<Vec<_>>()),
            ("machinePoolClass", &wanted.machine_pool_class, pools.collect::<Vec<_>>()),
        ] {
            for (index, name) in names(wanted).iter().enumerate() {
                let covered = classes.iter().filter(|(class, _)| covers(name, class));
                let templates: Vec<_> =
                    covered.flat_map(|(_, both)| both.map(|it| &it.template_ref)).collect();
                let verdict = if name.matches('*').count() > 1 || name.trim_matches('*').contains('*') {
                    Err(DefinitionError::MisplacedWildcard(name.clone()))
                } else if templates.is_empty() {
                    Err(DefinitionError::NoMatchingClass(name.clone()))
                } else {
                    self.matches(templates)
                };
                parts.push((format!("{field}.names[{index}]"), verdict));
            }
        }
        if parts.is_empty() {
            return vec![("selector.matchResources".into(), DefinitionError::EmptySelector)];
        }
        let error = |(part, verdict): (_, Result<_, _>)| {
            Some((format!("selector.matchResources.{part}"), verdict.err()?))
        };
        parts.into_iter().filter_map(error).collect()
    }

    fn matches(&self, templates: Vec<&ClassTemplateRef>) -> Result<(), DefinitionError> {
        let PatchSelector { api_version, kind, .. } = &self.0;
        if templates.iter().any(|template| template.kind == *kind && template.api_version == *api_version) {
            return Ok(());
        }
        let mut found: Vec<_> =
            templates.iter().map(|it| format!("{} {}", it.api_version, it.kind)).collect();
        found.sort();
        found.dedup();
        Err(DefinitionError::NoMatchingTemplate {
            api_version: api_version.clone(),
            kind: kind.clone(),
            found: found.join(" and "),
        })
    }
}

fn names(classes: &Option<PatchSelectorClasses>) -> &[String] {
    classes.as_ref().map_or(&[], |classes| &classes.names)
}

fn covers(name: &str, class: &str) -> bool {
    name == class
        || name.strip_prefix('*').is_some_and(|end| class.ends_with(end))
        || name.strip_suffix('*').is_some_and(|start| class.starts_with(start))
}
