//! One entry of `jsonPatches`.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use keelwright_api::cluster::{ClusterClassSpec, JsonPatch, JsonPatchOp, JsonPatchValue};
use keelwright_go_template::{Dialect, Template};
use keelwright_manifest::yaml;
use serde_json::Value;

use super::{Session, scope};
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
type Flaw = (&'static str, String);

impl Operation {
    pub(super) fn prepare(given: &JsonPatch, class: &ClusterClassSpec) -> Result<Self, Flaw> {
        let path =
            pointer(&given.path, given.op == JsonPatchOp::Add).map_err(|cause| ("path", cause.to_owned()))?;
        let change = match given.op {
            JsonPatchOp::Add => Change::Add(Source::prepare(given, class)?),
            JsonPatchOp::Replace => Change::Replace(Source::prepare(given, class)?),
            JsonPatchOp::Remove => Change::Remove,
        };
        Ok(Self { path, change })
    }

    pub(super) fn apply(&self, template: &mut Value, session: &mut Session) -> Result<(), String> {
        let path = self.path.clone();
        let operation = match &self.change {
            Change::Add(source) => PatchOperation::Add(AddOperation { path, value: source.value(session)? }),
            Change::Replace(source) => {
                PatchOperation::Replace(ReplaceOperation { path, value: source.value(session)? })
            }
            Change::Remove => PatchOperation::Remove(RemoveOperation { path }),
        };
        json_patch::patch(template, &[operation]).map_err(|_| self.obstacle(template))
    }

    /// The path as the API server spells it, without the position in a list.
    pub(super) fn field(&self) -> String {
        let names = self.path.tokens().map(|token| token.decoded().into_owned());
        names.filter(|name| name != "0" && name != "-").collect::<Vec<_>>().join(".")
    }

    /// Names the first step of the path that the template lacks.
    fn obstacle(&self, template: &Value) -> String {
        let path = self.path.as_str();
        let prefixes = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        let missing = prefixes.into_iter().find(|prefix| template.pointer(prefix).is_none()).unwrap_or(path);
        match self.change {
            Change::Add(_) if missing == path => {
                format!("cannot add {path}: what should hold it is of another type")
            }
            Change::Add(_) => format!("cannot add {path}: the template has no {missing}"),
            Change::Replace(_) => format!("cannot replace {path}: the template has no {missing}"),
            Change::Remove => format!("cannot remove {path}: the template has no {missing}"),
        }
    }
}

fn pointer(path: &str, adds: bool) -> Result<PointerBuf, &'static str> {
    let steps = Vec::from_iter(path.split('/'));
    if !steps.starts_with(&["", "spec"]) {
        return Err("must start with /spec/");
    }
    // Any other position would come to mean something else whenever the template's list changes.
    if steps.iter().any(|step| step.parse::<i64>().is_ok_and(|index| index != 0 || !adds)) {
        return Err("a list can only be added to, at 0 or -, or be replaced or removed whole");
    }
    // A `~` that starts no escape stands for itself, as it does in Cluster API.
    Ok(PointerBuf::from_tokens(steps[1..].iter().map(|step| step.replace("~1", "/").replace("~0", "~"))))
}

impl Source {
    fn prepare(given: &JsonPatch, class: &ClusterClassSpec) -> Result<Self, Flaw> {
        match (&given.value, &given.value_from) {
            (Some(value), None) => Ok(Self::Literal(value.clone())),
            (None, Some(JsonPatchValue { variable: Some(variable), template: None })) => {
                Variable::prepare(variable, class)
                    .map(Self::Variable)
                    .map_err(|cause| ("valueFrom.variable", cause))
            }
            (None, Some(JsonPatchValue { variable: None, template: Some(source) })) => {
                template(source).map(Self::Template).map_err(|cause| ("valueFrom.template", cause))
            }
            (None, Some(_)) => Err(("valueFrom", "needs exactly one of variable and template".into())),
            _ => Err(("value", "needs exactly one of value and valueFrom".into())),
        }
    }

    fn value(&self, session: &mut Session) -> Result<Value, String> {
        let value = match self {
            Self::Literal(value) => value.clone(),
            Self::Variable(variable) => variable.value(&session.scope.variables)?.clone(),
            Self::Template(template) => render(template, session)?,
        };
        session.added += size(&value);
        if session.added > MAX_SIZE {
            return Err(format!("the patches add more than {MAX_SIZE} values to the template"));
        }
        Ok(value)
    }
}

pub(super) fn template(source: &str) -> Result<Template, String> {
    Template::parse(source, Dialect::SPRIG).map_err(|error| error.to_string())
}

/// What a template gives, read as YAML.
pub(super) fn render(template: &Template, session: &mut Session) -> Result<Value, String> {
    let text = session.renderer.render(template).map_err(|error| error.to_string())?;
    yaml::parse(&text).map_err(|error| format!("the template's output is not YAML: {error}"))
}

impl Variable {
    fn prepare(text: &str, class: &ClusterClassSpec) -> Result<Self, String> {
        let step = |step: &str| {
            let (name, index) = match step.split_once('[') {
                Some((name, index)) => (name, Some(index.strip_suffix(']')?.parse().ok()?)),
                None => (step, None),
            };
            (!name.is_empty() && !name.contains(']')).then(|| (name.to_owned(), index))
        };
        let steps: Option<Vec<_>> = text.split('.').map(step).collect();
        let steps = steps.ok_or_else(|| format!("{text:?} is not a path such as dns.servers[0].address"))?;
        match steps[0].0.as_str() {
            BUILTIN if !scope::is_builtin(text) => Err(format!("there is no builtin variable {text:?}")),
            name if name != BUILTIN && !class.variables.iter().any(|variable| variable.name == name) => {
                Err(format!("the class defines no variable {name:?}"))
            }
            _ => Ok(Self { text: text.to_owned(), steps }),
        }
    }

    fn value<'a>(&self, variables: &'a Value) -> Result<&'a Value, String> {
        let found = self.steps.iter().try_fold(variables, |value, (name, index)| {
            value.get(name).and_then(|field| index.map_or(Some(field), |index| field.get(index)))
        });
        found.ok_or_else(|| {
            format!("the variable {} is not set; give it a default, or use enabledIf", self.text)
        })
    }
}
