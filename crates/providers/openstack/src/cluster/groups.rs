//! The managed security groups. A rule in one of them is ours, and is known by what it permits.

use std::collections::BTreeMap;

use keelwright_api::openstack::OpenStackClusterSpec;
use serde_json::{Value, json};

use super::network::NetworkPlacement;
use super::rules::{self, Rules};
use super::{ClusterPlan, Observed, named, roles, status};
use crate::client::{Record, Request};
use crate::entities::{Rule, SecurityGroup};

pub(super) fn plan(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
    placement: &NetworkPlacement,
) -> Option<()> {
    let ensure = |group| {
        let fields = json!({ "name": observed.names.group(group) });
        Some((group, plan.ensure(&observed.owned.groups, &roles::group(group), fields)?))
    };
    let groups: Vec<_> = roles::wanted_groups(spec).map(ensure).collect();
    let groups: Vec<_> = groups.into_iter().collect::<Option<_>>()?;
    let summary = |wanted| groups.iter().find(|(group, _)| *group == wanted).map(|(_, record)| named(record));
    let status = status(plan);
    [status.control_plane_security_group, status.worker_security_group, status.bastion_security_group] =
        roles::GROUPS.map(summary);

    let ids: BTreeMap<_, _> =
        groups.iter().map(|(group, record)| (roles::group_name(*group), record.id.as_str())).collect();
    let subnets: Vec<&str> = placement.subnets.iter().map(|subnet| subnet.cidr.as_str()).collect();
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
            fields["security_group_id"] = json!(group.id);
            fields["description"] = json!(description);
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
