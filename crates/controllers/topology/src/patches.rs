//! A class's inline patches: checked and compiled once, then applied to the templates of many clusters.

mod blame;
mod context;
mod error;
mod older_shape;
mod operation;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use keelwright_api::admission::{Field, Refusal};
use keelwright_api::cluster::{ClusterClassPatch, ClusterClassSpec, ClusterClassStatusVariableDefinition};
use keelwright_go_template::{Numbers, Renderer, Template};
use serde_json::Value;

pub(crate) use self::blame::Position;
pub(crate) use self::context::{GroupBuiltins, PatchContext};
use self::error::{DefinitionError, PatchError};
use self::{operation::Operation, selector::Selector};

/// A class's patches, compiled.
pub(crate) struct Patches(Vec<Patch>);

struct Patch {
    name: String,
    enabled_if: Option<Template>,
    definitions: Vec<Definition>,
}

struct Definition {
    selector: Selector,
    operations: Vec<Operation>,
}

/// The patching of one template, within one set of limits.
struct PatchRun<'a> {
    patch_context: &'a PatchContext,
    renderer: Renderer<'a>,
    added: usize,
}

impl<'a> PatchRun<'a> {
    fn new(patch_context: &'a PatchContext) -> Self {
        Self { patch_context, renderer: Renderer::new(&patch_context.variables, Numbers::Floats), added: 0 }
    }
}

impl Patches {
    /// Checks and compiles `spec.patches`. Paths in the refusal start at the ClusterClass.
    pub(crate) fn prepare(class: &ClusterClassSpec) -> Result<Self, Refusal> {
        let mut patches = Vec::new();
        let mut names = BTreeSet::new();
        let refusal = Refusal::collect(|root| {
            for (field, patch) in root.at("spec.patches").items(&class.patches) {
                if patch.name == ClusterClassStatusVariableDefinition::INLINE {
                    field.at("name").refuse(format!("the name {:?} is reserved", patch.name));
                } else if !names.insert(&patch.name) {
                    field.at("name").refuse(format!("the patch {:?} is defined twice", patch.name));
                }
                patches.push(Patch::prepare(&field, patch, class));
            }
        });
        refusal.into_result().map(|()| Self(patches))
    }

    /// Applies, in order, the patches that select `template`: a whole template object, with the `apiVersion`
    /// and `kind` that the class names. Only its `spec` can change. The caller afterwards sets what patches
    /// may not decide, such as the version, replicas and references. Gives the operations that were applied.
    pub(crate) fn apply(
        &self,
        patch_context: &PatchContext,
        template: &mut Value,
    ) -> Result<Vec<Position>, PatchError> {
        let mut run = PatchRun::new(patch_context);
        let mut applied = Vec::new();
        let added = older_shape::add_empty_objects(template);
        for (index, patch) in self.0.iter().enumerate() {
            for definition in patch.apply(template, &mut run)? {
                let operations = 0..patch.definitions[definition].operations.len();
                applied.extend(operations.map(|operation| Position { patch: index, definition, operation }));
            }
        }
        added.remove_unused(template);
        Ok(applied)
    }
}

impl Patch {
    fn prepare(field: &Field, patch: &ClusterClassPatch, class: &ClusterClassSpec) -> Self {
        let name = &patch.name;
        let refuse = |field: Field, cause: DefinitionError| field.refuse(format!("patch {name:?}: {cause}"));
        if patch.external.is_some() {
            refuse(field.at("external"), DefinitionError::External);
        } else if patch.definitions.is_empty() {
            refuse(field.at("definitions"), DefinitionError::NoDefinitions);
        }
        let enabled_if = patch.enabled_if.as_deref().map(operation::template);
        let enabled_if =
            enabled_if.and_then(|it| it.map_err(|cause| refuse(field.at("enabledIf"), cause)).ok());
        let definitions = field.at("definitions").items(&patch.definitions).map(|(field, definition)| {
            let selector = Selector(definition.selector.clone());
            for (path, cause) in selector.errors(class) {
                refuse(field.at(&path), cause);
            }
            let operations =
                field.at("jsonPatches").items(&definition.json_patches).filter_map(|(field, given)| {
                    Operation::prepare(given, class)
                        .map_err(|(path, cause)| refuse(field.at(path), cause))
                        .ok()
                });
            Definition { selector, operations: operations.collect() }
        });
        Self { name: name.clone(), enabled_if, definitions: definitions.collect() }
    }

    /// Gives the positions of the definitions that applied.
    fn apply(&self, template: &mut Value, run: &mut PatchRun) -> Result<Vec<usize>, PatchError> {
        let target = &run.patch_context.target;
        let selects = |index: &usize| self.definitions[*index].selector.selects(target, template);
        let selected: Vec<_> = (0..self.definitions.len()).filter(selects).collect();
        let failure = |template: &Value, field: String, cause| {
            let target = format!("the {} of {target}", template["kind"].as_str().unwrap_or_default());
            PatchError { patch: self.name.clone(), target, field, cause: Box::new(cause) }
        };
        // Evaluated only where the patch could apply: it may use variables that exist only there.
        if let Some(condition) = &self.enabled_if
            && !selected.is_empty()
        {
            let answer = operation::render(condition, run);
            if answer.map_err(|cause| failure(template, "enabledIf".into(), cause))? != true {
                return Ok(Vec::new());
            }
        }
        for index in &selected {
            for (position, operation) in self.definitions[*index].operations.iter().enumerate() {
                let field = || format!("definitions[{index}].jsonPatches[{position}]");
                operation.apply(template, run).map_err(|cause| failure(template, field(), cause))?;
            }
        }
        Ok(selected)
    }
}
