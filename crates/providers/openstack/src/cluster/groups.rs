//! The managed security groups. A rule in one of them is ours, and is known by what it permits.

use std::collections::BTreeMap;

use keelwright_api::openstack::{ManagedGroup, OpenStackClusterSpec};
use serde_json::{Value, json};

use super::network::Site;
use super::observe::Observed;
use super::rules::{self, Rules};
use super::{ClusterPlan, named, status};
use crate::client::{Record, Request};
use crate::entities::{Rule, SecurityGroup};
use crate::ownership::Role;

pub(super) const ALL: [ManagedGroup; 3] =
    [ManagedGroup::ControlPlane, ManagedGroup::Worker, ManagedGroup::Bastion];

pub(super) fn name(group: ManagedGroup) -> &'static str {
    match group {
        ManagedGroup::ControlPlane => "controlplane",
        ManagedGroup::Worker => "worker",
        ManagedGroup::Bastion => "bastion",
    }
}

pub(super) fn role(group: ManagedGroup) -> Role {
    Role::new(name(group))
}

pub(super) fn wanted(spec: &OpenStackClusterSpec) -> impl Iterator<Item = ManagedGroup> {
    let is_wanted =
        |group: &ManagedGroup| *group != ManagedGroup::Bastion || spec.enabled_bastion().is_some();
    ALL.into_iter().filter(|_| spec.managed_security_groups.is_some()).filter(is_wanted)
}

pub(super) fn plan(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
    site: &Site,
) -> Option<()> {
    let ensure = |group| {
        let fields =
            json!({ "name": format!("k8s-cluster-{}-secgroup-{}", observed.full_name, name(group)) });
        Some((group, plan.ensure(&observed.made.groups, &role(group), fields)?))
    };
    let groups: Vec<_> = wanted(spec).map(ensure).collect();
    let groups: Vec<_> = groups.into_iter().collect::<Option<_>>()?;
    let summary = |wanted| groups.iter().find(|(group, _)| *group == wanted).map(|(_, record)| named(record));
    let status = status(plan);
    [status.control_plane_security_group, status.worker_security_group, status.bastion_security_group] =
        ALL.map(summary);

    let ids: BTreeMap<_, _> =
        groups.iter().map(|(group, record)| (name(*group), record.id.as_str())).collect();
    let subnets: Vec<&str> = site.subnets.iter().map(|subnet| subnet.cidr.as_str()).collect();
    let mut is_complete = true;
    for (group, record) in &groups {
        plan.tag(record, &spec.tags);
        let rules = rules::of(*group, spec, &ids, &subnets);
        let rules = plan.require(&rules)?;
        is_complete &= sync(plan, record, rules);
    }
    is_complete.then_some(())
}

/// Adds before it removes, so that a rule that is being changed never leaves a gap. Returns whether none is missing.
fn sync(plan: &mut ClusterPlan, group: &Record<SecurityGroup>, wanted: &Rules) -> bool {
    let present: Vec<Rule> = group.rules.iter().map(|rule| rules::meaning(rule)).collect();
    let missing =
        wanted.iter().filter(|(meaning, _)| !present.contains(meaning)).map(|(_, (rule, description))| {
            let mut fields = json!(rule);
            (fields["security_group_id"], fields["description"]) = (json!(group.id), json!(description));
            fields
        });
    let missing: Vec<Value> = missing.collect();
    let is_complete = missing.is_empty();
    if !is_complete {
        plan.send(Request::create_child::<Rule>(format!("rules in {group}"), missing.into()));
    }
    for (rule, meaning) in group.rules.iter().zip(&present) {
        // Neutron's own check for duplicates does not hold between requests that overlap.
        let is_duplicate =
            group.rules.iter().zip(&present).any(|(other, same)| same == meaning && other.id < rule.id);
        if is_duplicate || !wanted.contains_key(meaning) {
            plan.send(Request::delete(rule));
        }
    }
    is_complete
}
