//! A class's variables: their definitions checked once, and Clusters' values defaulted and checked.

mod budget;
mod check;
mod compiler;
mod definition;
mod evaluator;
mod expression;
mod formats;
mod parser;
mod rules;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use keelwright_api::admission::{self, Field, Refusal};
use keelwright_api::cluster::{ClusterClassVariable, ClusterVariable, Topology};
use serde_json::Value;

pub(crate) use self::budget::{MAX_SIZE, size};
use self::{check::Checker, definition::SchemaReader, schema::Schema};

/// The variable under which patches find the facts about a cluster.
pub(crate) const BUILTIN: &str = "builtin";

/// A class's variable definitions, compiled.
pub(crate) struct Variables {
    definitions: Vec<Definition>,
    positions: BTreeMap<String, usize>,
    pub(crate) warnings: Vec<String>,
}

struct Definition {
    name: String,
    required: bool,
    schema: Schema,
}

impl Variables {
    /// Checks and compiles `spec.variables`. Paths in the refusal start at the ClusterClass.
    pub(crate) fn prepare(variables: &[ClusterClassVariable]) -> Result<Self, Refusal> {
        let mut prepared = Self { definitions: Vec::new(), positions: BTreeMap::new(), warnings: Vec::new() };
        let mut reader = SchemaReader::default();
        let (refusal, warnings) = Refusal::collect_with_warnings(|root| {
            for (field, variable) in root.at("spec.variables").items(variables) {
                let name = &variable.name;
                if name == BUILTIN || name.contains('.') {
                    field.at("name").refuse(format!("{name:?} must not be {BUILTIN:?} or contain a dot"));
                }
                if prepared.positions.insert(name.clone(), prepared.definitions.len()).is_some() {
                    field.at("name").refuse(format!("the variable {name:?} is defined twice"));
                }
                admission::check_metadata(
                    &field.at("deprecatedV1Beta1Metadata"),
                    &variable.deprecated_v1beta1_metadata,
                );
                let schema = reader.read(
                    name,
                    &field.at("schema.openAPIV3Schema"),
                    &variable.schema.open_api_v3_schema,
                );
                prepared.definitions.push(Definition {
                    name: name.clone(),
                    required: variable.required,
                    schema,
                });
            }
        });
        refusal.into_result().map(|()| Self { warnings, ..prepared })
    }

    fn schema(&self, name: &str) -> Option<&Schema> {
        Some(&self.definitions[*self.positions.get(name)?].schema)
    }

    /// Appends the variables that have a default, and fills defaults into values and overrides. It stops
    /// at a size that [`Self::check`] refuses.
    pub(crate) fn fill_defaults(&self, topology: &mut Topology) {
        let Topology { variables, control_plane, workers, .. } = topology;
        for Definition { name, schema, .. } in &self.definitions {
            if schema.default.is_some() && find(variables, name).is_none() {
                variables.push(ClusterVariable { name: name.clone(), value: Value::Null });
            }
        }
        let of_workers = workers.machine_deployments.iter_mut().map(|it| &mut it.variables.overrides);
        let of_workers =
            of_workers.chain(workers.machine_pools.iter_mut().map(|it| &mut it.variables.overrides));
        let mut added = 0;
        for variable in
            [variables, &mut control_plane.variables.overrides].into_iter().chain(of_workers).flatten()
        {
            if let Some(schema) = self.schema(&variable.name) {
                schema.fill_defaults(&mut variable.value, &mut added);
            }
        }
    }

    /// Checks defaulted values and overrides. `old` is what `oldSelf` sees. Paths start at the Cluster.
    pub(crate) fn check(&self, topology: &Topology, old: Option<&Topology>) -> Result<(), Refusal> {
        let mut lists = vec![
            ("variables".to_owned(), &topology.variables, old.map(|old| &old.variables)),
            (
                "controlPlane.variables.overrides".to_owned(),
                &topology.control_plane.variables.overrides,
                old.map(|old| &old.control_plane.variables.overrides),
            ),
        ];
        for (index, workers) in topology.workers.machine_deployments.iter().enumerate() {
            let old =
                old.and_then(|old| old.workers.machine_deployments.iter().find(|it| it.name == workers.name));
            let path = format!("workers.machineDeployments[{index}].variables.overrides");
            lists.push((path, &workers.variables.overrides, old.map(|old| &old.variables.overrides)));
        }
        for (index, pool) in topology.workers.machine_pools.iter().enumerate() {
            let old = old.and_then(|old| old.workers.machine_pools.iter().find(|it| it.name == pool.name));
            let path = format!("workers.machinePools[{index}].variables.overrides");
            lists.push((path, &pool.variables.overrides, old.map(|old| &old.variables.overrides)));
        }
        if lists.iter().flat_map(|(_, values, _)| *values).map(|it| size(&it.value)).sum::<usize>() > MAX_SIZE
        {
            let cause = format!("with their defaults, the variables hold more than {MAX_SIZE} values");
            return Err(Refusal::of("spec.topology", cause));
        }
        let refusal = Refusal::collect(|root| {
            let field = root.at("spec.topology");
            let mut checker = Checker::default();
            for Definition { name, required, .. } in &self.definitions {
                if *required && find(&topology.variables, name).is_none() {
                    field.at("variables").refuse(format!("the variable {name:?} is required"));
                }
            }
            for (path, values, old) in lists {
                self.check_list(field.at(&path), values, old.map_or(&[], Vec::as_slice), &mut checker);
            }
        });
        refusal.into_result()
    }

    fn check_list(
        &self,
        list: Field,
        values: &[ClusterVariable],
        old: &[ClusterVariable],
        checker: &mut Checker,
    ) {
        for (index, (field, ClusterVariable { name, value })) in list.items(values).enumerate() {
            match self.schema(name) {
                None => field.at("name").refuse(format!("the class defines no variable {name:?}")),
                Some(_) if find(&values[..index], name).is_some() => {
                    field.at("name").refuse(format!("the variable {name:?} is set twice"));
                }
                Some(schema) => {
                    for violation in checker.violations(schema, value, find(old, name)) {
                        violation.report(name, &field, "value");
                    }
                }
            }
        }
    }
}

fn find<'a>(values: &'a [ClusterVariable], name: &str) -> Option<&'a Value> {
    values.iter().find(|variable| variable.name == name).map(|variable| &variable.value)
}
