//! The rendered objects beside the live ones, and what the API server says to the difference.
//!
//! Each live object is read at the API version of its rendering, so no two versions are ever compared.

use crate::reasons;
use keelwright_api::cluster::{ClassTemplateRef, Cluster};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_engine::{Intent, View, Wait};
use keelwright_object::{ApiObject, Object};

use super::current::{Current, Members, is_managed, reference_to};
use super::render::{ControlPlane, Group, Pool, Site, Workers};
use super::upgrade::Upgrade;
use super::{Stop, failed, ledger, title, trial};

/// Stands for the name of a template until its content is known.
const UNNAMED: &str = "unnamed";

/// In the order of writing: what an object refers to comes before it.
#[derive(Default)]
pub(super) struct Wanted {
    pub(super) items: Vec<Item>,
    /// Why the API server would not take one of them.
    pub(super) refusal: Option<String>,
}

pub(super) struct Item {
    pub(super) role: Role,
    pub(super) intent: Intent,
    pub(super) live: Option<Object>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Infrastructure,
    ControlPlane,
    Deployment,
    Pool,
    PoolPart,
    Template,
    HealthCheck,
}

impl Wanted {
    pub(super) async fn observe(
        site: &Site<'_>,
        members: &Members,
        current: &Current,
        upgrade: &Upgrade,
        view: &View,
    ) -> Result<Self, Stop> {
        let mut gatherer = Gatherer { site, view, items: Vec::new() };
        gatherer.add(Role::Infrastructure, site.infrastructure()?).await?;

        let control_plane = ControlPlane::new(site, current.control_plane.as_ref())?;
        if let Some(version) = &upgrade.control_plane {
            let in_use = [current.machine_template.as_ref()];
            gatherer.add_group(Role::ControlPlane, &control_plane, version, &in_use).await?;
        }
        let mut health_checks = Vec::from_iter(control_plane.health_check());

        for entry in &site.topology.workers.machine_deployments {
            let (live, version) = (members.deployment(&entry.name), upgrade.workers.get(&entry.name));
            let workers = Workers::new(site, entry, live)?;
            if let Some(version) = version.filter(|_| !live.is_some_and(ApiObject::is_deleting)) {
                let spec = live.map(|live| &live.spec.template.spec);
                let in_use = [
                    spec.map(|spec| &spec.infrastructure_ref),
                    spec.and_then(|spec| spec.bootstrap.config_ref.as_ref()),
                ];
                gatherer.add_group(Role::Deployment, &workers, version, &in_use).await?;
            }
            health_checks.extend(workers.health_check().filter(|_| live.is_some() || version.is_some()));
        }
        for entry in &site.topology.workers.machine_pools {
            let (live, version) = (members.pool(&entry.name), upgrade.pools.get(&entry.name));
            if let Some(version) = version.filter(|_| !live.is_some_and(ApiObject::is_deleting)) {
                let Pool { parts, pool } = site.pool(entry, live, version)?;
                for part in parts {
                    gatherer.add(Role::PoolPart, part).await?;
                }
                gatherer.add(Role::Pool, pool).await?;
            }
        }
        for health_check in health_checks {
            gatherer.add(Role::HealthCheck, health_check).await?;
        }
        Ok(Self { refusal: gatherer.first_refusal().await?, items: gatherer.items })
    }
}

struct Gatherer<'a> {
    site: &'a Site<'a>,
    view: &'a View,
    items: Vec<Item>,
}

impl Gatherer<'_> {
    async fn add(&mut self, role: Role, intent: Intent) -> Result<(), Stop> {
        let live = self.live(&intent).await?;
        self.items.push(Item { role, intent, live });
        Ok(())
    }

    /// An object of that name that is another's is never touched.
    async fn live(&self, intent: &Intent) -> Result<Option<Object>, Stop> {
        let wanted = intent.object();
        let Some(live) = self.view.custom(&wanted.resource, &wanted.key()).await? else { return Ok(None) };
        let agrees =
            |label| live.label(label).is_none_or(|value| wanted.label(label).is_none_or(|own| own == value));
        let marks = [labels::CLUSTER_NAME, labels::TOPOLOGY_DEPLOYMENT_NAME, labels::TOPOLOGY_POOL_NAME];
        if is_managed(&live) && marks.into_iter().all(agrees) {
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
        role: Role,
        group: &impl Group,
        version: &str,
        in_use: &[Option<&ContractRef>],
    ) -> Result<(), Stop> {
        let sources = group.sources();
        let in_use = |place: usize| in_use.get(place).copied().flatten();
        let mut names = Vec::from_iter(
            (0..sources.len()).map(|place| in_use(place).map_or(UNNAMED, |used| &used.name).to_owned()),
        );
        let mut undecided = Vec::from_iter(0..sources.len());
        // A patch may put one template's name into another, so each new name means a new rendering. Every
        // template is renamed at most once, which settles even one that holds its own name.
        let (scope, templates) = 'render: loop {
            let scope = group.scope(version, &names)?;
            let render = |(source, name): (&&ClassTemplateRef, &String)| {
                self.site.template(group, source, name, &scope)
            };
            let templates = sources.iter().zip(&names).map(render).collect::<Result<Vec<_>, _>>()?;
            for place in undecided.clone() {
                let successor = self.site.template_name(group, &templates[place]);
                if !self.can_stay(&templates[place], in_use(place), &successor, place == 0).await? {
                    names[place] = successor;
                    undecided.retain(|other| *other != place);
                    continue 'render;
                }
            }
            break (scope, templates);
        };
        let object = group.render(version, &scope, &templates)?;
        for template in templates {
            self.add(Role::Template, template).await?;
        }
        self.add(role, object).await
    }

    /// Whether the template in use means what `intent` means, so that no Machine needs replacing.
    async fn can_stay(
        &self,
        intent: &Intent,
        in_use: Option<&ContractRef>,
        successor: &str,
        is_infrastructure: bool,
    ) -> Result<bool, Stop> {
        let Some(ContractRef { api_group, kind, name }) = in_use else { return Ok(false) };
        let wanted = reference_to(intent.object());
        if (&wanted.api_group, &wanted.kind) != (api_group, kind) {
            let message =
                format!("{kind} {name} cannot be replaced by a {}.{}", wanted.kind, wanted.api_group);
            return if is_infrastructure { Err(failed(message).into()) } else { Ok(false) };
        }
        let Some(live) = self.live(intent).await? else {
            // Its name is all that tells what it held.
            if name == successor || ledger::is_waived(self.site.cluster) {
                return Ok(false);
            }
            let remedy = ledger::remedy();
            let message = format!(
                "{kind} {name} does not exist. Put it back, or {remedy} to replace it and its Machines"
            );
            return Err(failed(message).into());
        };
        Ok(intent.spec_was_applied_to(&live)
            || trial::mean_the_same(self.site, intent.object(), &live, successor, self.view).await?)
    }

    /// Tries each new intent out, so that one that is invalid is found before any other is written.
    async fn first_refusal(&self) -> Result<Option<String>, Stop> {
        for Item { role, intent, live } in &self.items {
            let is_known = |live| *role == Role::Template || intent.was_applied_to(live);
            if live.as_ref().is_some_and(is_known) {
                continue;
            }
            self.require_same_cluster().await?;
            if let Err(refusal) = trial::try_out(intent, self.view).await? {
                return Ok(Some(self.site.explain(intent.object(), refusal)));
            }
        }
        Ok(None)
    }

    /// A new Cluster gets its finalizer while this runs. The pass is then lost, and further dry runs would be too.
    async fn require_same_cluster(&self) -> Result<(), Stop> {
        let cluster = self.site.cluster;
        if cluster.has_finalizer(Cluster::FINALIZER) {
            return Ok(());
        }
        let now = self.view.get::<Cluster>(cluster.namespace(), cluster.name()).await?;
        if now.is_some_and(|now| now.has_finalizer(Cluster::FINALIZER)) {
            return Err(
                Wait { reason: reasons::CLUSTER_CHANGED, message: "It is being read again".into() }.into()
            );
        }
        Ok(())
    }
}
