//! Editing kubeadm's configuration among the files, to add what only the infrastructure provider knows.

use keelwright_manifest::yaml;
use serde_json::{Map, Value, json};

use crate::error::{Error, FileError};
use crate::modules::File;

const CONFIG_FILES: [&str; 2] = ["/run/kubeadm/kubeadm.yaml", "/run/kubeadm/kubeadm-join-config.yaml"];

/// Edits the file's documents, if it is kubeadm's configuration. `None` from `edit` means that they are malformed.
pub fn edit(file: &mut File, edit: impl FnOnce(&mut Vec<Value>) -> Option<()>) -> Result<(), Error> {
    if file.append || !CONFIG_FILES.contains(&file.path.as_str()) {
        return Ok(());
    }
    let invalid = || Error::File { path: file.path.clone(), fault: FileError::KubeadmConfig };
    let mut documents = yaml::parse_all(&String::from_utf8_lossy(&file.content)).map_err(|_| invalid())?;
    edit(&mut documents).ok_or_else(invalid)?;
    let mut text = String::new();
    for document in documents {
        text.push_str("---\n");
        text.push_str(&yaml::to_string(&document)?);
    }
    file.content = text.into_bytes();
    Ok(())
}

/// A member of the object, which gets `default` if it has no value.
pub fn field<'a>(object: &'a mut Map<String, Value>, name: &str, default: Value) -> &'a mut Value {
    let value = object.entry(name).or_insert(Value::Null);
    if value.is_null() {
        *value = default;
    }
    value
}

/// Adds a flag to a list of `extraArgs`, unless the user has given it.
pub fn default_flag(flags: &mut Vec<Value>, name: &str, value: &str) {
    if !flags.iter().any(|flag| flag["name"] == name) {
        flags.push(json!({"name": name, "value": value}));
    }
}
