//! The rendered objects beside the live ones, and whether the API server would accept them.
//!
//! Each live object is read at the API version of its rendering, so no two versions are ever compared.

use keelwright_api::cluster::{ClassTemplateRef, Cluster};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_engine::restore::is_overridden;
use keelwright_engine::{Answers, Intent, Questions, Wait};
use keelwright_object::{ApiObject, Object};

use super::adoption::normalized_spec;
use super::current::{ClusterObjects, LiveObjects, ReferencedObjects, is_managed, reference_to};
use super::questions::{DryRun, Lookup};
use super::render::{ClusterRenderer, ControlPlane, DeploymentGroup, MachineGroup, Pool};
use super::upgrade::Upgrade;
use super::{failed, restore, title};

/// Stands for the name of a template until its content is known.
const UNNAMED: &str = "unnamed";
/// Ends the name under which a template is dry-run as a new one.
const TRIAL_SUFFIX: &str = "-trial";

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

pub(super) struct DesiredStateBuilder<'a> {
    renderer: &'a ClusterRenderer<'a>,
    live: &'a LiveObjects,
    questions: &'a mut Questions,
    answers: &'a Answers,
    items: Vec<DesiredObject>,
    /// The names of some group's templates depend on an open question, so that group is not among the items.
    lacks_a_group: bool,
}

impl<'a> DesiredStateBuilder<'a> {
    pub(super) fn new(
        renderer: &'a ClusterRenderer<'a>,
        live: &'a LiveObjects,
        questions: &'a mut Questions,
        answers: &'a Answers,
    ) -> Self {
        Self { renderer, live, questions, answers, items: Vec::new(), lacks_a_group: false }
    }

    /// It goes on past open questions, so that a cluster's groups all ask at once.
    pub(super) fn build(
        mut self,
        objects: &ClusterObjects,
        current: &ReferencedObjects,
        upgrade: &Upgrade,
    ) -> Result<DesiredState, Wait> {
        let renderer = self.renderer;
        self.add(ObjectRole::Infrastructure, renderer.infrastructure()?)?;

        let control_plane = ControlPlane::new(renderer, current.control_plane.as_ref())?;
        if let Some(version) = &upgrade.control_plane {
            let in_use = [current.machine_template.as_ref()];
            self.add_group(ObjectRole::ControlPlane, &control_plane, version, &in_use)?;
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
                self.add_group(ObjectRole::Deployment, &workers, version, &in_use)?;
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
                    self.add(ObjectRole::PoolPart, part)?;
                }
                self.add(ObjectRole::Pool, pool)?;
            }
        }
        for health_check in health_checks {
            self.add(ObjectRole::HealthCheck, health_check)?;
        }
        let refusal = if self.lacks_a_group { None } else { self.first_refusal() };
        Ok(DesiredState { items: self.items, refusal })
    }

    fn add(&mut self, role: ObjectRole, intent: Intent) -> Result<(), Wait> {
        let live = self.live(&intent)?.cloned();
        self.items.push(DesiredObject { role, intent, live });
        Ok(())
    }

    /// Fails if the object of that name was not created for this part of this topology. While its lookup is an open
    /// question, it counts as missing.
    fn live(&mut self, intent: &Intent) -> Result<Option<&'a Object>, Wait> {
        let desired = intent.object();
        let look_up =
            || self.questions.ask(Lookup(desired.resource(), desired.key()), self.answers)?.as_ref();
        let Some(live) = self.live.get(desired).or_else(look_up) else { return Ok(None) };
        let agrees =
            |label| live.label(label).is_none_or(|value| desired.label(label).is_none_or(|own| own == value));
        let identifying =
            [labels::CLUSTER_NAME, labels::TOPOLOGY_DEPLOYMENT_NAME, labels::TOPOLOGY_POOL_NAME];
        if is_managed(live) && identifying.into_iter().all(agrees) {
            return Ok(Some(live));
        }
        Err(failed(format!("{} exists, and its labels say that it was made for something else", title(live))))
    }

    /// `in_use` has, for each of the group's sources, the copy that the live object refers to.
    fn add_group(
        &mut self,
        role: ObjectRole,
        group: &impl MachineGroup,
        version: &str,
        in_use: &[Option<&ContractRef>],
    ) -> Result<(), Wait> {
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
                let Some(can_keep) =
                    self.can_keep_template(&templates[index], in_use(index), &new_name, index == 0)?
                else {
                    self.lacks_a_group = true;
                    return Ok(());
                };
                if !can_keep {
                    names[index] = new_name;
                    undecided.retain(|other| *other != index);
                    continue 'render;
                }
            }
            break (patch_context, templates);
        };
        let object = group.render(version, &patch_context, &templates)?;
        for template in templates {
            self.add(ObjectRole::Template, template)?;
        }
        self.add(role, object)
    }

    /// Whether the template in use means what `intent` means, so that no Machine needs replacing. `None` if that
    /// depends on an open question.
    fn can_keep_template(
        &mut self,
        intent: &Intent,
        in_use: Option<&ContractRef>,
        new_name: &str,
        is_infrastructure: bool,
    ) -> Result<Option<bool>, Wait> {
        let Some(ContractRef { api_group, kind, name }) = in_use else { return Ok(Some(false)) };
        let desired = reference_to(intent.object());
        if (&desired.api_group, &desired.kind) != (api_group, kind) {
            let message =
                format!("{kind} {name} cannot be replaced by a {}.{}", desired.kind, desired.api_group);
            return if is_infrastructure { Err(failed(message)) } else { Ok(Some(false)) };
        }
        match self.live(intent)? {
            Some(live) if intent.spec_was_applied_to(live) => Ok(Some(true)),
            Some(live) => self.are_equivalent(intent.object(), live, new_name),
            // The name is a digest of the content, so with the same name the new template equals the lost one.
            None if name == new_name || is_overridden(self.renderer.cluster) => Ok(Some(false)),
            None => Err(failed(format!(
                "{kind} {name} does not exist. Put it back, or {} to replace it and its Machines",
                restore::remedy()
            ))),
        }
    }

    /// Whether two templates at one API version would be the same if both were created today.
    ///
    /// Providers refuse to change a template even in a dry run, so both are dry-run as creates. They get an unused
    /// name as long as `like`.
    fn are_equivalent(&mut self, desired: &Object, live: &Object, like: &str) -> Result<Option<bool>, Wait> {
        if normalized_spec(desired) == normalized_spec(live) {
            return Ok(Some(true));
        }
        let stem = &like[..like.floor_char_boundary(like.len().saturating_sub(TRIAL_SUFFIX.len()))];
        let mut today = |template: &Object| {
            let mut object = desired.clone();
            object.metadata.name = Some(format!("{stem}{TRIAL_SUFFIX}"));
            object.body["spec"] = template.body["spec"].clone();
            let answer = self.questions.ask(DryRun(Intent::new(object)), self.answers)?;
            Some(answer.as_ref().map(normalized_spec))
        };
        let Some(answer) = today(desired) else { return Ok(None) };
        let desired_today =
            answer.map_err(|refusal| failed(self.renderer.explain(desired, refusal.to_string())))?;
        if desired_today == normalized_spec(live) {
            return Ok(Some(true));
        }
        // The provider may have gained a default since the live one was made.
        Ok(today(live).map(|answer| answer.is_ok_and(|live_today| live_today == desired_today)))
    }

    /// Dry-runs each changed object, so that one that is invalid is found before any other is written.
    fn first_refusal(&mut self) -> Option<String> {
        // Another controller is about to give a new Cluster its finalizer, and the engine then starts over. So the
        // first dry run goes alone.
        let mut goes_alone = !self.renderer.cluster.has_finalizer(Cluster::FINALIZER);
        for DesiredObject { role, intent, live } in &self.items {
            let is_known = |live| *role == ObjectRole::Template || intent.was_applied_to(live);
            if live.as_ref().is_some_and(is_known) {
                continue;
            }
            match self.questions.ask(DryRun(intent.clone()), self.answers) {
                Some(Err(refusal)) => {
                    return Some(self.renderer.explain(intent.object(), refusal.to_string()));
                }
                None if goes_alone => return None,
                _ => goes_alone = false,
            }
        }
        None
    }
}
