//! What cloud-init and Ignition data have in common.

use keelwright_api::bootstrap::{File, User};
use keelwright_engine::Wait;
use keelwright_manifest::yaml;
use serde_json::Value;

use crate::reasons;

/// Infrastructure providers take this file for proof that kubeadm succeeded.
pub(super) const SENTINEL: &str = "/run/cluster-api/bootstrap-success.complete";

pub(super) const SENTINEL_DIRECTORY: &str = "/run/cluster-api";

/// The user's line for the sudoers file. The text `false` stands for none.
pub(super) fn sudo_rule(user: &User) -> Option<&str> {
    user.sudo.as_deref().filter(|rule| !rule.eq_ignore_ascii_case("false"))
}

pub(super) fn to_yaml(document: &Value) -> Result<String, Wait> {
    yaml::to_string(document).map_err(|error| Wait::new(reasons::INVALID_CONFIGURATION, error))
}

/// Leaves out an object's members that are null or empty.
pub(super) fn compact(mut object: Value) -> Value {
    let is_empty = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        other => other.is_null(),
    };
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, member| !is_empty(member));
    }
    object
}

pub(super) fn mode(file: &File) -> Result<u32, Wait> {
    let Some(text) = &file.permissions else { return Ok(0o644) };
    let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|mode| *mode <= 0o7777);
    mode.ok_or_else(|| {
        invalid(&format!("The file {}", file.path), "needs permissions in octal, such as \"0640\"")
    })
}

pub(super) fn invalid(subject: &str, cause: &str) -> Wait {
    Wait::new(reasons::INVALID_CONFIGURATION, format!("{subject} {cause}"))
}

/// What the literal block in Cluster API's data makes of a file's text.
pub(super) fn with_final_newline(text: &str) -> String {
    match text.replace("\r\n", "\n").trim_end_matches('\n') {
        "" => String::new(),
        lines => format!("{lines}\n"),
    }
}
