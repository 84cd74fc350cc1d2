//! The rendered objects beside the live ones, and whether the API server would accept them.
//!
//! Each live object is read at the API version of its rendering, so no two versions are ever compared.

use keelwright_api::cluster::{ClassTemplateRef, Cluster};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_engine::restore::is_overridden;
use keelwright_engine::{Intent, View, Wait};
use keelwright_object::{ApiObject, Object};

use super::current::{ClusterObjects, ReferencedObjects, is_managed, reference_to};
use super::render::{ClusterRenderer, ControlPlane, DeploymentGroup, MachineGroup, Pool};
use super::upgrade::Upgrade;
use super::{ObserveError, dry_run, failed, restore, title};
use crate::reasons;

/// Stands for the name of a template until its content is known.
const UNNAMED: &str = "unnamed";

/// In the order of writing: what an object refers to comes before it.
#[derive(Default)]
pub(super) struct DesiredState {
    pub(super) items: Vec<DesiredObject>,
    /// Why the API server would not take one of them.
    pub(super) refusal: Option<String>,
}

pub(super) struct DesiredObject {
    pub(super) role: ObjectRole,
    pub(super) intent: Intent,
    pub(super) live: Option<Object>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ObjectRole {
    Infrastructure,
    ControlPlane,
    Deployment,
    Pool,
    PoolPart,
    Template,
    HealthCheck,
}

impl DesiredState {
    pub(super) async fn observe(
        renderer: &ClusterRenderer<'_>,
        objects: &ClusterObjects,
        current: &ReferencedObjects,
        upgrade: &Upgrade,
        view: &View,
    ) -> Result<Self, ObserveError> {
        let mut builder = DesiredStateBuilder { renderer, view, items: Vec::new() };
        builder.add(ObjectRole::Infrastructure, renderer.infrastructure()?).await?;

        let control_plane = ControlPlane::new(renderer, current.control_plane.as_ref())?;
        if let Some(version) = &upgrade.control_plane {
            let in_use = [current.machine_template.as_ref()];
            builder.add_group(ObjectRole::ControlPlane, &control_plane, version, &in_use).await?;
        }
        let mut health_checks: Vec<_> = control_plane.health_check().into_iter().collect();

        for entry in &renderer.topology.workers.machine_deployments {
            let live = objects.deployment(&entry.name);
            let version = upgrade.workers.get(&entry.name);
            let workers = DeploymentGroup::new(renderer, entry, live)?;
            if let Some(version) = version
                && !live.is_some_and(ApiObject::is_deleting)
            {
                let spec = live.map(|live| &live.spec.template.spec);
                let in_use = [
                    spec.map(|spec| &spec.infrastructure_ref),
                    spec.and_then(|spec| spec.bootstrap.config_ref.as_ref()),
                ];
                builder.add_group(ObjectRole::Deployment, &workers, version, &in_use).await?;
            }
            if live.is_some() || version.is_some() {
                health_checks.extend(workers.health_check());
            }
        }
        for entry in &renderer.topology.workers.machine_pools {
            let live = objects.pool(&entry.name);
            if let Some(version) = upgrade.pools.get(&entry.name)
                && !live.is_some_and(ApiObject::is_deleting)
            {
                let Pool { parts, pool } = renderer.pool(entry, live, version)?;
                for part in parts {
                    builder.add(ObjectRole::PoolPart, part).await?;
                }
                builder.add(ObjectRole::Pool, pool).await?;
            }
        }
        for health_check in health_checks {
            builder.add(ObjectRole::HealthCheck, health_check).await?;
        }
        Ok(Self { refusal: builder.first_refusal().await?, items: builder.items })
    }
}

struct DesiredStateBuilder<'a> {
    renderer: &'a ClusterRenderer<'a>,
    view: &'a View,
    items: Vec<DesiredObject>,
}

impl DesiredStateBuilder<'_> {
    async fn add(&mut self, role: ObjectRole, intent: Intent) -> Result<(), ObserveError> {
        let live = self.live(&intent).await?;
        self.items.push(DesiredObject { role, intent, live });
        Ok(())
    }

    /// Fails if the object of that name was not created for this part of this topology.
    async fn live(&self, intent: &Intent) -> Result<Option<Object>, ObserveError> {
        let desired = intent.object();
        let Some(live) = self.view.custom(&desired.resource, &desired.key()).await? else { return Ok(None) };
        let agrees =
            |label| live.label(label).is_none_or(|value| desired.label(label).is_none_or(|own| own == value));
        let identifying =
            [labels::CLUSTER_NAME, labels::TOPOLOGY_DEPLOYMENT_NAME, labels::TOPOLOGY_POOL_NAME];
        if is_managed(&live) && identifying.into_iter().all(agrees) {
            return Ok(Some(live));
        }
        Err(failed(format!(
            "{} exists, and its labels say that it was made for something else",
            title(&live)
        ))
        .into())
    }

    /// `in_use` has, for each of the group's sources, the copy that the live object refers to.
    async fn add_group(
        &mut self,
        role: ObjectRole,
        group: &impl MachineGroup,
        version: &str,
        in_use: &[Option<&ContractRef>],
    ) -> Result<(), ObserveError> {
        let sources = group.sources();
        let in_use = |index: usize| in_use.get(index).copied().flatten();
        let mut names: Vec<String> = (0..sources.len())
            .map(|index| in_use(index).map_or(UNNAMED, |used| &used.name).to_owned())
            .collect();
        let mut undecided: Vec<usize> = (0..sources.len()).collect();
        // A patch may put one template's name into another, so each new name means a new rendering. Every
        // template is renamed at most once, so the loop ends even if a template contains its own name.
        let (patch_context, templates) = 'render: loop {
            let patch_context = group.patch_context(version, &names)?;
            let render = |(source, name): (&&ClassTemplateRef, &String)| {
                self.renderer.template(group, source, name, &patch_context)
            };
            let templates = sources.iter().zip(&names).map(render).collect::<Result<Vec<_>, _>>()?;
            for index in undecided.clone() {
                let new_name = self.renderer.template_name(group, &templates[index]);
                if !self.can_keep_template(&templates[index], in_use(index), &new_name, index == 0).await? {
                    names[index] = new_name;
                    undecided.retain(|other| *other != index);
                    continue 'render;
                }
            }
            break (patch_context, templates);
        };
        let object = group.render(version, &patch_context, &templates)?;
        for template in templates {
            self.add(ObjectRole::Template, template).await?;
        }
        self.add(role, object).await
    }

    /// Whether the template in use means what `intent` means, so that no Machine needs replacing.
    async fn can_keep_template(
        &self,
        intent: &Intent,
        in_use: Option<&ContractRef>,
        new_name: &str,
        is_infrastructure: bool,
    ) -> Result<bool, ObserveError> {
        let Some(ContractRef { api_group, kind, name }) = in_use else { return Ok(false) };
        let desired = reference_to(intent.object());
        if (&desired.api_group, &desired.kind) != (api_group, kind) {
            let message =
                format!("{kind} {name} cannot be replaced by a {}.{}", desired.kind, desired.api_group);
            return if is_infrastructure { Err(failed(message).into()) } else { Ok(false) };
        }
        let Some(live) = self.live(intent).await? else {
            // The name is a digest of the content, so with the same name the new template equals the lost one.
            if name == new_name || is_overridden(self.renderer.cluster) {
                return Ok(false);
            }
            let remedy = restore::remedy();
            let message = format!(
                "{kind} {name} does not exist. Put it back, or {remedy} to replace it and its Machines"
            );
            return Err(failed(message).into());
        };
        Ok(intent.spec_was_applied_to(&live)
            || dry_run::are_equivalent(self.renderer, intent.object(), &live, new_name, self.view).await?)
    }

    /// Dry-runs each changed object, so that one that is invalid is found before any other is written.
    async fn first_refusal(&self) -> Result<Option<String>, ObserveError> {
        for DesiredObject { role, intent, live } in &self.items {
            let is_known = |live| *role == ObjectRole::Template || intent.was_applied_to(live);
            if live.as_ref().is_some_and(is_known) {
                continue;
            }
            self.require_same_cluster().await?;
            if let Err(refusal) = dry_run::apply(intent, self.view).await? {
                return Ok(Some(self.renderer.explain(intent.object(), refusal.to_string())));
            }
        }
        Ok(None)
    }

    /// A new Cluster gets its finalizer from another controller meanwhile. This reconcile's write would then conflict,
    /// so further dry runs would be wasted.
    async fn require_same_cluster(&self) -> Result<(), ObserveError> {
        let cluster = self.renderer.cluster;
        if cluster.has_finalizer(Cluster::FINALIZER) {
            return Ok(());
        }
        let now = self.view.get::<Cluster>(cluster.namespace(), cluster.name()).await?;
        if now.is_some_and(|now| now.has_finalizer(Cluster::FINALIZER)) {
            return Err(Wait::new(reasons::CLUSTER_CHANGED, "It is being read again").into());
        }
        Ok(())
    }
}
