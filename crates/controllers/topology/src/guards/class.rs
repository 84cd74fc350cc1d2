//! Admission of ClusterClasses: valid variables and patches, and no edit or deletion that breaks a Cluster.

use k8s_openapi::api::core::v1::Namespace;
use keelwright_admission::{Guard, Verdict};
use keelwright_api::admission::{Operation, Refusal, Request};
use keelwright_api::annotations::DELETE_FOR_MOVE;
use keelwright_api::cluster::{Cluster, ClusterClass, ClusterClassSpec};
use keelwright_client::Scope;
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::{of_kind, parse};
use crate::class::{check_class_change, check_compatible};
use crate::patches::Patches;
use crate::variables::Variables;

/// The API server cuts off warnings beyond 4 KiB in all.
const MOST_NAMED: usize = 5;

pub(super) fn reads(request: &Request, _: &[Object]) -> Vec<(Resource, Scope)> {
    let Some(old) = request.old else { return Vec::new() };
    // A Cluster in any namespace may use the class.
    let mut lists = vec![(Resource::of::<Cluster>(), Scope::default())];
    if request.operation == Operation::Delete {
        let namespace = old["metadata"]["namespace"].as_str().unwrap_or_default();
        lists.push(Guard::one(Resource::of::<Namespace>(), Key::new("", namespace)));
    }
    lists
}

pub(super) fn validate(request: &Request, found: &[Object]) -> Verdict {
    let old: Option<ClusterClass> = parse(request.old);
    if request.operation == Operation::Delete {
        return old.map_or(Ok(Vec::new()), |class| validate_deletion(&class, found));
    }
    let class: ClusterClass = parse(request.object).ok_or("the ClusterClass cannot be read")?;
    let variables = match (Variables::prepare(&class.spec.variables), Patches::prepare(&class.spec)) {
        (Ok(variables), Ok(_)) => variables,
        (Err(one), Err(other)) => return Err(format!("{one}; {other}")),
        (Err(refusal), _) | (_, Err(refusal)) => return Err(refusal.to_string()),
    };

    let mut warnings = variables.warnings.clone();
    let Some(old) = old else { return Ok(warnings) };
    let users = users(&class, found);
    let broken = failures(&users, |cluster| check_edit(cluster, &old.spec, &class.spec));
    if !broken.is_empty() {
        return Err(format!("the class is in use, and this edit does not suit {}", broken.join("; nor ")));
    }
    // Refusing this would leave no way to add a required variable, as a Cluster cannot set an undefined one.
    if old.spec.variables != class.spec.variables {
        let invalid = failures(&users, |cluster| check_variables(&variables, cluster));
        warnings.extend(invalid.iter().map(|what| format!("left unchanged until corrected: {what}")));
    }
    Ok(warnings)
}

fn validate_deletion(class: &ClusterClass, found: &[Object]) -> Verdict {
    // A refusal would block the namespace's deletion, which removes the class's templates anyway.
    let goes_with_namespace =
        found.iter().any(|other| other.resource.is::<Namespace>() && other.is_deleting());
    if goes_with_namespace || class.is_deleting() || class.annotation(DELETE_FOR_MOVE).is_some() {
        return Ok(Vec::new());
    }
    let users = first_few(users(class, found).iter().map(|cluster| format!("Cluster {}", cluster.key())));
    if users.is_empty() {
        return Ok(Vec::new());
    }
    Err(format!(
        "the class is used by {}. Delete them, or move them to another class, first",
        users.join(", ")
    ))
}

/// A Cluster that is being deleted no longer needs its class.
fn users(class: &ClusterClass, found: &[Object]) -> Vec<Cluster> {
    let uses = |cluster: &Cluster| cluster.class() == Some((class.namespace(), class.name()));
    of_kind(found).filter(|cluster| uses(cluster) && !cluster.is_deleting()).collect()
}

/// Refuses only what the edit itself breaks.
fn check_edit(cluster: &Cluster, old: &ClusterClassSpec, new: &ClusterClassSpec) -> Result<(), Refusal> {
    check_class_change((cluster, old), (cluster, new))?;
    let Err(mut found) = check_compatible(cluster, new) else { return Ok(()) };
    if let Err(known) = check_compatible(cluster, old) {
        found.excuse(&known, |_| true);
    }
    found.into_result()
}

fn check_variables(variables: &Variables, cluster: &Cluster) -> Result<(), Refusal> {
    let Some(mut topology) = cluster.spec.topology.clone() else { return Ok(()) };
    variables.fill_defaults(&mut topology);
    variables.check(&topology, None)
}

fn failures(clusters: &[Cluster], check: impl Fn(&Cluster) -> Result<(), Refusal>) -> Vec<String> {
    first_few(
        clusters
            .iter()
            .filter_map(|cluster| Some(format!("Cluster {} ({})", cluster.key(), check(cluster).err()?))),
    )
}

fn first_few(mut clusters: impl Iterator<Item = String>) -> Vec<String> {
    let mut named: Vec<_> = clusters.by_ref().take(MOST_NAMED).collect();
    let more = clusters.count();
    if more > 0 {
        named.push(format!("{more} more"));
    }
    named
}
