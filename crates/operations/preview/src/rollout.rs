//! From an owner's forecasts to what the user is told about its Machines.

use std::collections::BTreeSet;

use keelwright_api::meta::ContractRef;
use keelwright_engine::preview::{DeletedMachine, Forecast};
use keelwright_object::{Key, Resource};
use serde::Deserialize;
use serde_json::Value;

use crate::sandbox::Sandbox;
use crate::{Action, MachineChange, Rollout, TemplateChange, diff};

/// Where owners of Machines name their templates.
const REFERENCES: [&str; 3] = [
    "spec.template.spec.bootstrap.configRef",
    "spec.template.spec.infrastructureRef",
    "spec.machineTemplate.spec.infrastructureRef",
];

/// All that has happened to one owner's Machines.
#[derive(Default)]
pub(crate) struct Turnover {
    was_under_way: bool,
    deleted_machines: Vec<DeletedMachine>,
    created_machines: BTreeSet<String>,
    updated_machines: Vec<(String, Vec<String>)>,
}

impl Turnover {
    pub(crate) fn new(was_under_way: bool) -> Self {
        Self { was_under_way, ..Self::default() }
    }

    pub(crate) fn add(&mut self, forecast: &mut Forecast) {
        self.deleted_machines.append(&mut forecast.deleted_machines);
        self.updated_machines.append(&mut forecast.updated_machines);
        self.created_machines.extend(forecast.created_machines.drain(..));
    }

    /// `None` if no Machine comes or goes, and no template is exchanged.
    pub(crate) fn report(self, resource: &Resource, key: &Key, sandbox: &Sandbox) -> Option<Rollout> {
        let (before, after) = sandbox
            .local_write(resource, key)
            .map_or((None, None), |local_write| (local_write.before(), local_write.after()));
        let surplus_field =
            if before.is_some() && after.is_none() { "metadata.deletionTimestamp" } else { "spec.replicas" };
        let templates = before.zip(after).map_or(Vec::new(), |(before, after)| {
            REFERENCES
                .iter()
                .filter_map(|field| exchange(field, &before, &after, &key.namespace, sandbox))
                .collect()
        });
        let under_way = self.was_under_way;
        let (machines, created, interim) = self.tally(surplus_field);
        (!machines.is_empty() || created > 0 || !templates.is_empty()).then(|| Rollout {
            kind: resource.kind.to_string(),
            name: key.name.clone(),
            under_way,
            machines,
            created,
            interim,
            templates,
        })
    }

    /// New Machines are not paired with old ones. So of the outdated Machines, the last to go count as
    /// replaced, one for each new Machine.
    fn tally(self, surplus_field: &str) -> (Vec<MachineChange>, usize, usize) {
        // An upgrade over several versions updates a Machine several times, and it is named once.
        let mut others: BTreeSet<_> = self.deleted_machines.iter().map(|gone| gone.machine.clone()).collect();
        others.extend(self.created_machines.iter().cloned());
        let updated = self.updated_machines.into_iter().filter(|(name, _)| others.insert(name.clone()));
        let updated = updated.map(|(name, because)| MachineChange { action: Action::Update, name, because });
        let (interim, present): (Vec<_>, Vec<_>) = self
            .deleted_machines
            .into_iter()
            .partition(|deleted| self.created_machines.contains(&deleted.machine));
        let mut successors = self.created_machines.len().saturating_sub(interim.len());
        let mut machines: Vec<_> = present
            .into_iter()
            .rev()
            .map(|DeletedMachine { machine, mut fields }| {
                let action =
                    if successors > 0 && !fields.is_empty() { Action::Replace } else { Action::Delete };
                successors -= usize::from(action == Action::Replace);
                if fields.is_empty() {
                    fields.push(surplus_field.to_owned());
                }
                MachineChange { action, name: machine, because: fields }
            })
            .collect();
        machines.reverse();
        (updated.chain(machines).collect(), successors, interim.len())
    }
}

fn exchange(
    field: &str,
    before: &Value,
    after: &Value,
    namespace: &str,
    sandbox: &Sandbox,
) -> Option<TemplateChange> {
    let pointer = format!("/{}", field.replace('.', "/"));
    let [old, new] = [before, after].map(|owner| ContractRef::deserialize(owner.pointer(&pointer)?).ok());
    let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
    let find = |ContractRef { api_group, kind, name }: &ContractRef, version: &str| {
        sandbox.last_known(api_group, kind, Key::new(namespace, name), version)
    };
    let wanted = find(&new, "")?;
    let version = wanted["apiVersion"].as_str().and_then(|text| text.rsplit('/').next()).unwrap_or_default();
    let fields = find(&old, version).map_or(Vec::new(), |present| diff::of_specs(&present, &wanted));
    Some(TemplateChange {
        reference: field.to_owned(),
        kind: new.kind,
        before: old.name,
        after: new.name,
        fields,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Machines whose name ends in `!` are outdated.
    fn tally(deleted_machines: &[&str], created_machines: &[&str]) -> (Vec<String>, usize, usize) {
        let deleted = |name: &&str| DeletedMachine {
            machine: name.trim_end_matches('!').into(),
            fields: name.ends_with('!').then(|| "version".into()).into_iter().collect(),
        };
        let turnover = Turnover {
            deleted_machines: deleted_machines.iter().map(deleted).collect(),
            created_machines: created_machines.iter().map(ToString::to_string).collect(),
            ..Turnover::default()
        };
        let (machines, created, interim) = turnover.tally("replicas");
        let line = |one: MachineChange| format!("{:?} {} {}", one.action, one.name, one.because.concat());
        (machines.into_iter().map(line).collect(), created, interim)
    }

    #[test]
    fn a_machine_is_replaced_only_if_it_is_outdated_and_has_a_successor() {
        let lines = ["Delete a replicas", "Delete b version", "Replace c version"].map(String::from).into();
        assert_eq!(tally(&["a", "b!", "c!"], &["x"]), (lines, 0, 0));
    }

    #[test]
    fn new_machines_that_go_again_are_counted_and_not_named() {
        assert_eq!(tally(&["a!", "x!"], &["x", "y", "z"]), (vec!["Replace a version".into()], 1, 1));
    }
}
