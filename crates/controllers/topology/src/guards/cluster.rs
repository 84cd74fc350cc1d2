//! Admission of a Cluster's topology: its variables get their defaults, and it must fit its class.

use keelwright_admission::{Guard, Verdict};
use keelwright_api::admission::{Refusal, Request};
use keelwright_api::cluster::{Cluster, ClusterClass, ClusterClassSpec};
use keelwright_client::Scope;
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::{Value, json};

use super::upgrade::VersionChange;
use super::{of_kind, parse, replacement, stored_defaults};
use crate::class::{check_class_change, check_compatible, has_objects};
use crate::variables::Variables;

/// A write that gives a Cluster a topology, or changes it. Other writes, such as pausing, are not checked.
struct Edit {
    new: Cluster,
    old: Option<Cluster>,
}

impl Edit {
    fn of(request: &Request) -> Option<Self> {
        let [new, old] = [request.object, request.old].map(|cluster| cluster?.pointer("/spec/topology"));
        if new.is_none() || new == old {
            return None;
        }
        Some(Self { new: parse(request.object)?, old: parse(request.old) })
    }

    /// A moved or restored Cluster is running already, so it must get in as it is, whatever its class says.
    fn is_restore(&self) -> bool {
        self.old.is_none() && has_objects(&self.new)
    }

    fn upgrade(&self) -> Option<VersionChange<'_>> {
        VersionChange::between(self.old.as_ref()?, &self.new)
    }

    /// Refuses the errors that the edit introduces, and warns of those that were there before.
    fn check(&self, class: &ClusterClassSpec) -> Verdict {
        let variables = match Variables::prepare(&class.variables) {
            Ok(variables) => variables,
            Err(refusal) => return Ok(vec![not_applied(format!("the class is invalid: {refusal}"))]),
        };
        let mut old = self.old.clone();
        // A default that the class has gained since is no change of value.
        if let Some(topology) = old.as_mut().and_then(|old| old.spec.topology.as_mut()) {
            variables.fill_defaults(topology);
        }
        let mut new = self.new.clone();
        if let Some(topology) = &mut new.spec.topology {
            variables.fill_defaults(topology);
        }

        let errors = |cluster: &Cluster, old: Option<&Cluster>| {
            let before = old.and_then(|old| old.spec.topology.as_ref());
            let values = cluster.spec.topology.as_ref().and_then(|now| variables.check(now, before).err());
            [check_compatible(cluster, class).err(), values]
        };
        let found = errors(&new, old.as_ref());
        if found.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }
        let warning = not_applied(joined(found.clone()));
        let mut refusals = found;
        if let Some(old) = old.filter(|old| old.class() == new.class()) {
            let (before, after) = (json!(old), json!(new));
            for (found, known) in refusals.iter_mut().zip(errors(&old, None)) {
                if let (Some(found), Some(known)) = (found, known) {
                    found.excuse(&known, |pointer| before.pointer(pointer) == after.pointer(pointer));
                }
            }
        }
        let refusal = joined(refusals);
        if refusal.is_empty() || self.is_restore() { Ok(vec![warning]) } else { Err(refusal) }
    }
}

fn not_applied(why: String) -> String {
    format!("the topology is not applied until this is corrected: {why}")
}

fn joined(refusals: [Option<Refusal>; 2]) -> String {
    let left = refusals.into_iter().filter_map(|refusal| refusal?.into_result().err());
    left.map(|refusal| refusal.to_string()).collect::<Vec<_>>().join("; ")
}

fn class_key(cluster: &Cluster) -> Option<Key> {
    cluster.class().map(|(namespace, name)| Key::new(namespace, name))
}

fn class_read(cluster: &Cluster) -> Option<(Resource, Scope)> {
    // Defaults come before the schema's checks, so the names may be anything yet.
    let is_name = keelwright_api::naming::is_dns_subdomain;
    let key = class_key(cluster).filter(|key| is_name(&key.namespace) && is_name(&key.name))?;
    Some(Guard::one(Resource::of::<ClusterClass>(), key))
}

fn class_of(cluster: &Cluster, found: &[Object]) -> Option<ClusterClassSpec> {
    let key = class_key(cluster)?;
    of_kind::<ClusterClass>(found).find(|class| class.key() == key).map(|class| class.spec)
}

pub(super) fn reads_for_defaults(request: &Request, _: &[Object]) -> Vec<(Resource, Scope)> {
    Edit::of(request)
        .filter(|edit| !edit.is_restore())
        .and_then(|edit| class_read(&edit.new))
        .into_iter()
        .collect()
}

pub(super) fn fill_defaults(request: &Request, found: &[Object]) -> Option<Value> {
    let completed = if replacement::is_replacement(request) { replacement::completed(request) } else { None };
    let Some(defaults) = variable_defaults(request, found) else { return completed };
    let mut object = completed.or_else(|| request.object.cloned())?;
    json_patch::patch(object.pointer_mut("/spec/topology")?, &defaults).ok()?;
    Some(object)
}

/// A patch of the topology, and not a whole one, so that the schema still sees whatever our types would drop.
fn variable_defaults(request: &Request, found: &[Object]) -> Option<json_patch::Patch> {
    let Edit { new, .. } = Edit::of(request)?;
    let variables = Variables::prepare(&class_of(&new, found)?.variables).ok()?;
    let given = new.spec.topology?;
    let mut filled = given.clone();
    variables.fill_defaults(&mut filled);
    let mut filled = json!(filled);
    stored_defaults::keep(&mut filled, request);
    Some(json_patch::diff(&json!(given), &filled))
}

pub(super) fn reads(request: &Request, found: &[Object]) -> Vec<(Resource, Scope)> {
    let Some(edit) = Edit::of(request) else { return Vec::new() };
    let mut lists: Vec<_> = edit.old.iter().chain([&edit.new]).filter_map(class_read).collect();
    if let Some(upgrade) = edit.upgrade() {
        lists.extend(upgrade.reads(class_of(&edit.new, found).as_ref()));
    }
    lists
}

pub(super) fn validate(request: &Request, found: &[Object]) -> Verdict {
    let Some(edit) = Edit::of(request) else { return Ok(Vec::new()) };
    let class = class_of(&edit.new, found);
    let mut warnings = match &class {
        Some(class) => edit.check(class)?,
        None => class_key(&edit.new)
            .map(|key| {
                format!("ClusterClass {key} does not exist; the topology is checked and applied once it does")
            })
            .into_iter()
            .collect(),
    };
    if let (Some(old), Some(class)) = (&edit.old, &class)
        && let Some(old_class) = class_of(old, found)
    {
        check_class_change((old, &old_class), (&edit.new, class)).map_err(|refusal| refusal.to_string())?;
    }
    if let Some(upgrade) = edit.upgrade() {
        warnings.extend(upgrade.validate(class.as_ref(), found)?);
    }
    Ok(warnings)
}
