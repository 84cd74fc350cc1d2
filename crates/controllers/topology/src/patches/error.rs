//! What can be wrong with a patch. No error quotes a variable's value, which may be a secret.

use crate::variables::MAX_SIZE;

/// Why a template could not be patched.
#[derive(Debug, thiserror::Error)]
#[error("the patch {patch:?} fails for {target}, at {field}: {cause}")]
pub(crate) struct PatchError {
    pub(super) patch: String,
    pub(super) target: String,
    pub(super) field: String,
    pub(super) cause: Box<ApplyError>,
}

/// Why an operation or an `enabledIf` fails on one template.
#[derive(Debug, thiserror::Error)]
pub(super) enum ApplyError {
    #[error("cannot {verb} {path}: the template has no {missing}")]
    MissingPath { verb: &'static str, path: String, missing: String },
    #[error("cannot add {path}: what should hold it is of another type")]
    WrongParentType { path: String },
    #[error("the variable {0} is not set; give it a default, or use enabledIf")]
    UnsetVariable(String),
    #[error("{0}")]
    Render(String),
    #[error("the template's output is not YAML: {0}")]
    NotYaml(String),
    #[error("the patches add more than {MAX_SIZE} values to the template")]
    TooLarge,
}

/// Why a part of a class's patch is invalid.
#[derive(Debug, thiserror::Error)]
pub(super) enum DefinitionError {
    #[error("runtime extensions are not supported: use definitions")]
    External,
    #[error("must not be empty")]
    NoDefinitions,
    #[error("{0}")]
    Template(String),

    #[error("must start with /spec/")]
    PathOutsideSpec,
    #[error("a list can only be added to, at 0 or -, or be replaced or removed whole")]
    PathWithIndex,
    #[error("needs exactly one of {0} and {1}")]
    NeedsOneOf(&'static str, &'static str),
    #[error("{0:?} is not a path such as dns.servers[0].address")]
    MalformedVariable(String),
    #[error("there is no builtin variable {0:?}")]
    UnknownBuiltin(String),
    #[error("the class defines no variable {0:?}")]
    UnknownVariable(String),

    #[error("the selector turns on nothing")]
    EmptySelector,
    #[error("{0:?} may have one *, at its start or end")]
    MisplacedWildcard(String),
    #[error("the selector matches nothing: no class of these workers is named {0:?}")]
    NoMatchingClass(String),
    #[error("the selector for {api_version} {kind} matches nothing: the class has {found:.500} there")]
    NoMatchingTemplate { api_version: String, kind: String, found: String },
}
