//! From the fields that the API server refuses back to the patches that changed them.

use super::Patches;

/// A template's own fields are below this, and become the `spec` of the object that is made from it.
const TEMPLATE: &str = "spec.template.";

/// The position of one operation among a class's patches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Position {
    pub(super) patch: usize,
    pub(super) definition: usize,
    pub(super) operation: usize,
}

impl Patches {
    /// Names those of the `applied` operations that changed a field which `refusal` names, or something around it.
    pub(crate) fn blame(&self, applied: &[Position], refusal: &str) -> Vec<String> {
        let fields: Vec<String> = refusal.split_whitespace().filter_map(field).collect();
        let describe = |&Position { patch, definition, operation }: &Position| {
            let patch = self.0.get(patch)?;
            let path = patch.definitions.get(definition)?.operations.get(operation)?.field();
            let path = path.strip_prefix(TEMPLATE).unwrap_or(&path);
            let is_involved = fields.iter().any(|field| is_within(field, path) || is_within(path, field));
            is_involved
                .then(|| format!("{:?} at definitions[{definition}].jsonPatches[{operation}]", patch.name))
        };
        applied.iter().filter_map(describe).collect()
    }
}

/// The field that a word such as `.spec.files[0].path:` names, without the items of lists. `None` for the whole spec.
fn field(word: &str) -> Option<String> {
    let word = word.strip_suffix(':')?.trim_start_matches(['[', '.']);
    let outside_brackets = word.split('[').map(|part| part.split_once(']').map_or(part, |(_, after)| after));
    let path: String = outside_brackets.collect();
    let path = path.strip_prefix(TEMPLATE).unwrap_or(&path);
    path.starts_with("spec.").then(|| path.to_owned()).filter(|path| path != "spec.template")
}

fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
