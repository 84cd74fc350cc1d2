//! One entry of `jsonPatches`.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use keelwright_api::cluster::{ClusterClassSpec, JsonPatch, JsonPatchOp};
use keelwright_go_template::{Dialect, Template};
use keelwright_manifest::yaml;
use serde_json::Value;

use super::error::{ApplyError, DefinitionError};
use super::{PatchRun, context};
use crate::variables::{BUILTIN, MAX_SIZE, size};

pub(super) struct Operation {
    path: PointerBuf,
    change: Change,
}

enum Change {
    Add(Source),
    Replace(Source),
    Remove,
}

enum Source {
    Literal(Value),
    Variable(Variable),
    Template(Template),
}

/// Such as `dns.servers[0].address`.
struct Variable {
    text: String,
    steps: Vec<(String, Option<usize>)>,
}

/// The field of the operation that is wrong, and why.
type FieldError = (&'static str, DefinitionError);

impl Operation {
    pub(super) fn prepare(given: &JsonPatch, class: &ClusterClassSpec) -> Result<Self, FieldError> {
        let path = pointer(&given.path, given.op == JsonPatchOp::Add).map_err(|cause| ("path", cause))?;
        let change = match given.op {
            JsonPatchOp::Add => Change::Add(Source::prepare(given, class)?),
            JsonPatchOp::Replace => Change::Replace(Source::prepare(given, class)?),
            JsonPatchOp::Remove => Change::Remove,
        };
        Ok(Self { path, change })
    }

    pub(super) fn apply(&self, template: &mut Value, run: &mut PatchRun) -> Result<(), ApplyError> {
        let path = self.path.clone();
        let operation = match &self.change {
            Change::Add(source) => PatchOperation::Add(AddOperation { path, value: source.value(run)? }),
            Change::Replace(source) => {
                PatchOperation::Replace(ReplaceOperation { path, value: source.value(run)? })
            }
            Change::Remove => PatchOperation::Remove(RemoveOperation { path }),
        };
        json_patch::patch(template, &[operation]).map_err(|_| self.explain_failure(template))
    }

    /// The path as the API server spells it, without the position in a list.
    pub(super) fn field(&self) -> String {
        let names = self.path.tokens().map(|token| token.decoded().into_owned());
        names.filter(|name| name != "0" && name != "-").collect::<Vec<_>>().join(".")
    }

    /// Names the first step of the path that the template lacks.
    fn explain_failure(&self, template: &Value) -> ApplyError {
        let path = self.path.as_str();
        let prefixes = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        let missing = prefixes.into_iter().find(|prefix| template.pointer(prefix).is_none()).unwrap_or(path);
        let verb = match self.change {
            Change::Add(_) if missing == path => {
                return ApplyError::WrongParentType { path: path.to_owned() };
            }
            Change::Add(_) => "add",
            Change::Replace(_) => "replace",
            Change::Remove => "remove",
        };
        ApplyError::MissingPath { verb, path: path.to_owned(), missing: missing.to_owned() }
    }
}

fn pointer(path: &str, adds: bool) -> Result<PointerBuf, DefinitionError> {
    let steps: Vec<_> = path.split('/').collect();
    if !steps.starts_with(&["", "spec"]) {
        return Err(DefinitionError::PathOutsideSpec);
    }
    // Any other position would come to mean something else whenever the template's list changes.
    if steps.iter().any(|step| step.parse::<i64>().is_ok_and(|index| index != 0 || !adds)) {
        return Err(DefinitionError::PathWithIndex);
    }
    // A `~` that starts no escape stands for itself, as it does in Cluster API.
    Ok(PointerBuf::from_tokens(steps[1..].iter().map(|step| step.replace("~1", "/").replace("~0", "~"))))
}

impl Source {
    fn prepare(given: &JsonPatch, class: &ClusterClassSpec) -> Result<Self, FieldError> {
        match (&given.value, &given.value_from) {
            (Some(value), None) => Ok(Self::Literal(value.clone())),
            (None, Some(from)) => match (&from.variable, &from.template) {
                (Some(variable), None) => Variable::prepare(variable, class)
                    .map(Self::Variable)
                    .map_err(|cause| ("valueFrom.variable", cause)),
                (None, Some(source)) => {
                    template(source).map(Self::Template).map_err(|cause| ("valueFrom.template", cause))
                }
                _ => Err(("valueFrom", DefinitionError::NeedsOneOf("variable", "template"))),
            },
            _ => Err(("value", DefinitionError::NeedsOneOf("value", "valueFrom"))),
        }
    }

    fn value(&self, run: &mut PatchRun) -> Result<Value, ApplyError> {
        let value = match self {
            Self::Literal(value) => value.clone(),
            Self::Variable(variable) => variable.value(&run.patch_context.variables)?.clone(),
            Self::Template(template) => render(template, run)?,
        };
        run.added += size(&value);
        if run.added > MAX_SIZE {
            return Err(ApplyError::TooLarge);
        }
        Ok(value)
    }
}

pub(super) fn template(source: &str) -> Result<Template, DefinitionError> {
    Template::parse(source, Dialect::SPRIG).map_err(|error| DefinitionError::Template(error.to_string()))
}

/// What a template gives, read as YAML.
pub(super) fn render(template: &Template, run: &mut PatchRun) -> Result<Value, ApplyError> {
    let text = run.renderer.render(template).map_err(|error| ApplyError::Render(error.to_string()))?;
    yaml::parse(&text).map_err(|error| ApplyError::NotYaml(error.to_string()))
}

impl Variable {
    fn prepare(text: &str, class: &ClusterClassSpec) -> Result<Self, DefinitionError> {
        let step = |step: &str| {
            let (name, index) = match step.split_once('[') {
                Some((name, index)) => (name, Some(index.strip_suffix(']')?.parse().ok()?)),
                None => (step, None),
            };
            (!name.is_empty() && !name.contains(']')).then(|| (name.to_owned(), index))
        };
        let steps: Option<Vec<_>> = text.split('.').map(step).collect();
        let steps = steps.ok_or_else(|| DefinitionError::MalformedVariable(text.to_owned()))?;
        match steps[0].0.as_str() {
            BUILTIN if !context::is_builtin(text) => Err(DefinitionError::UnknownBuiltin(text.to_owned())),
            name if name != BUILTIN && !class.variables.iter().any(|variable| variable.name == name) => {
                Err(DefinitionError::UnknownVariable(name.to_owned()))
            }
            _ => Ok(Self { text: text.to_owned(), steps }),
        }
    }

    fn value<'a>(&self, variables: &'a Value) -> Result<&'a Value, ApplyError> {
        let found = self.steps.iter().try_fold(variables, |value, (name, index)| {
            value.get(name).and_then(|field| index.map_or(Some(field), |index| field.get(index)))
        });
        found.ok_or_else(|| ApplyError::UnsetVariable(self.text.clone()))
    }
}
