//! Making a Machine with its parts: the bootstrap config and the infrastructure machine.
//!
//! The owner reserves a name, creates the parts under it, and creates the Machine last, so a Machine that exists
//! has all its parts. A crash can leave a name with some parts. The owner then finishes that Machine or discards it.

use std::collections::BTreeSet;

use keelwright_api::cluster::{Machine, MachineSpec};
use keelwright_api::meta::ContractRef;
use keelwright_api::naming;
use keelwright_contract::{owners, provider};
use keelwright_object::{ApiObject, Kind, Object};
use serde_json::{Value, json};

use crate::state::{self, Field};
use crate::{Error, Plan, View};

/// The templates of the unfinished Machines, so that their parts are still found after the owner's spec has changed.
pub const TEMPLATES_IN_USE: Field<Vec<ContractRef>> = Field::json("drafted-from");

/// How one owner makes the parts of its Machines.
pub struct PartSource {
    /// The templates that the owner's spec names now.
    pub templates: Vec<ContractRef>,
    /// The label in which each part names the owner.
    pub owner_label: &'static str,
}

/// A reserved name whose Machine does not exist yet, though its parts may.
#[derive(Clone, Debug)]
pub struct UnfinishedMachine {
    pub name: String,
    /// The objects of the parts' kinds that have this name, whoever made them.
    pub parts: Vec<Object>,
    /// Whether a Machine of another owner has this name.
    pub is_taken: bool,
}

/// Why `spec.machineNaming.template` gives no name.
#[derive(Debug, thiserror::Error)]
pub enum NamingError {
    #[error("spec.machineNaming.template is unusable: it must use {{{{ .random }}}}")]
    NotRandom,
    #[error("spec.machineNaming.template is unusable: {0}")]
    Render(String),
}

impl PartSource {
    /// What exists under each name that `owner` has reserved and that none of its `machines` has.
    pub async fn observe(
        &self,
        view: &View,
        owner: &impl Kind,
        machines: &[Machine],
    ) -> Result<Vec<UnfinishedMachine>, Error> {
        let templates = TEMPLATES_IN_USE.of(owner).unwrap_or_else(|| self.templates.clone());
        let mut unfinished = Vec::new();
        for name in unfinished_names(owner, machines) {
            let mut parts = Vec::new();
            for template in &templates {
                match view.provider(owner.namespace(), &provider::instance_of(template, &name)).await {
                    Ok(Ok(found)) => parts.push(found.object),
                    // A CRD without a contract must not keep the owner from shrinking.
                    Ok(Err(_)) | Err(Error::NoContract(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            let namesake = view.get::<Machine>(owner.namespace(), &name).await?;
            let is_taken = namesake.is_some_and(|machine| !owners::is_controlled_by(&machine, owner));
            unfinished.push(UnfinishedMachine { name, parts, is_taken });
        }
        Ok(unfinished)
    }

    /// Whether the unfinished Machines were begun from other templates. They must be discarded before another begins.
    pub fn has_changed<K: Kind, A>(&self, plan: &Plan<K, A>) -> bool {
        plan.state(&TEMPLATES_IN_USE).is_some_and(|in_use| in_use != self.templates)
    }

    /// Reserves a name for a new Machine, and records the templates in the same write. `values` is a JSON object with
    /// the variables of `naming_template`, apart from `random`.
    pub fn begin<K: Kind, A>(
        &self,
        plan: &mut Plan<K, A>,
        naming_template: &str,
        mut values: Value,
    ) -> Result<String, NamingError> {
        let name = plan.reserve(|random| {
            values["random"] = json!(random);
            match naming::render(naming_template, &values) {
                Ok(name) if name.contains(random) => Ok(name),
                Ok(_) => Err(NamingError::NotRandom),
                Err(error) => Err(NamingError::Render(error.to_string())),
            }
        })?;
        plan.set_state(&TEMPLATES_IN_USE, &self.templates);
        Ok(name)
    }

    /// Whether the Machine may be made under this name, from the parts that exist.
    pub fn can_finish<K: Kind, A>(&self, plan: &Plan<K, A>, machine: &UnfinishedMachine) -> bool {
        let is_usable = |part: &Object| {
            // The Machine may exist and have adopted its parts before a cache shows it. Creating it again only
            // fails, whereas another name would make a second Machine.
            let is_adopted = owners::name_of::<Machine>(part).is_some_and(|name| name == machine.name);
            !part.is_deleting() && (is_adopted || self.is_made_by(part, &plan.object))
        };
        let is_free = !machine.is_taken && !plan.may_be_in_use(&machine.name);
        is_free && !self.has_changed(plan) && machine.parts.iter().all(is_usable)
    }

    /// Deletes the parts that the plan's object made, and returns them. Once there are none, gives up the name.
    pub fn discard<'a, K: Kind, A>(
        &self,
        plan: &mut Plan<K, A>,
        machine: &'a UnfinishedMachine,
    ) -> Vec<&'a Object> {
        let own: Vec<_> = machine.parts.iter().filter(|part| self.is_made_by(part, &plan.object)).collect();
        for part in &own {
            plan.delete(*part);
        }
        if own.is_empty() {
            plan.abandon(&machine.name);
            forget_unused_templates(plan);
        }
        own
    }

    /// The label decides if a restore has dropped the owner reference.
    fn is_made_by(&self, part: &Object, owner: &impl Kind) -> bool {
        let has_label = part.label(self.owner_label) == Some(&naming::label_value(owner.name()));
        owners::is_controlled_by(part, owner) || (owners::controller(part).is_none() && has_label)
    }
}

/// The names that `owner` has reserved and that none of its `machines` has.
pub fn unfinished_names(owner: &impl Kind, machines: &[Machine]) -> BTreeSet<String> {
    let mut names = state::unfinished(owner);
    for machine in machines {
        names.remove(machine.name());
    }
    names
}

/// Drops [`TEMPLATES_IN_USE`] once no Machine is unfinished. Called after [`Plan::adopt_and_count`], it needs no write
/// of its own.
pub fn forget_unused_templates<K: Kind, A>(plan: &mut Plan<K, A>) {
    if plan.unfinished().is_empty() {
        plan.clear_state(&TEMPLATES_IN_USE);
    }
}

/// A Machine in the namespace of `owner`, to be created after its parts.
pub fn new_machine(owner: &impl Kind, name: &str, spec: MachineSpec) -> Machine {
    let mut machine = Machine::new(name, spec);
    machine.metadata.namespace.clone_from(&owner.metadata().namespace);
    // Without this, a Machine that is deleted before its first reconcile would leave its parts behind.
    machine.metadata.finalizers = Some(vec![Machine::FINALIZER.into()]);
    machine
}
