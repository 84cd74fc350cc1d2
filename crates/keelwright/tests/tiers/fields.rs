//! No spec field is ignored in silence: its controllers read it, or `docs/reference/compatibility.md` says what becomes
//! of it.
//!
//! This reads their source. It finds a field that nothing names, and cannot tell apart two of one name.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

const COMPATIBILITY: &str = include_str!("../../../../docs/reference/compatibility.md");
const HEADING: &str = "## Fields that no controller reads by name";

/// The crates that look after a kind.
fn crates_of(group: &str, kind: &str) -> &'static [&'static str] {
    match group.split('.').next().unwrap() {
        "cluster" | "addons" => {
            &["controllers/core", "controllers/topology", "runtime/engine", "model/contract"]
        }
        "bootstrap" | "controlplane" => &["controllers/kubeadm", "model/contract"],
        _ if kind.starts_with("Dev") => &["providers/dev"],
        _ if kind.starts_with("OpenStack") => &["providers/openstack"],
        _ => &["controllers/ipam"],
    }
}

/// So that Rust's spelling of a name equals JSON's.
fn plain(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

/// Adds the words of the code in a folder, without its comments and tests.
fn read_words(path: &Path, words: &mut BTreeSet<String>) {
    let name = path.file_name().unwrap().to_str().unwrap();
    if name.contains("test") || name == "samples.rs" {
        return;
    }
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| read_words(&entry.unwrap().path(), words));
    } else if name.ends_with(".rs") {
        let text = fs::read_to_string(path).unwrap();
        let code = text
            .lines()
            .take_while(|line| *line != "mod tests {")
            .filter(|line| !line.trim_start().starts_with("//"));
        let is_boundary = |each: char| !each.is_ascii_alphanumeric() && !"_-".contains(each);
        words.extend(code.flat_map(|line| line.split(is_boundary)).map(plain));
    }
}

fn add_fields(schema: &Value, path: &str, fields: &mut Vec<String>) {
    let schema = schema.get("items").unwrap_or(schema);
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        fields.push(format!("{path}.{name}"));
        add_fields(inner, &format!("{path}.{name}"), fields);
    }
}

/// Each spec field that its controllers do not name, such as `Cluster.spec.paused`.
fn unread_fields() -> Vec<String> {
    let mut unread = Vec::new();
    for crd in keelwright_api::crds() {
        let (kind, mut words) = (&crd.spec.names.kind, BTreeSet::new());
        for name in crates_of(&crd.spec.group, kind) {
            read_words(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src"), &mut words);
        }
        let (schema, mut fields) = (json!(crd.spec.versions[0].schema), Vec::new());
        add_fields(&schema["openAPIV3Schema"]["properties"]["spec"], &format!("{kind}.spec"), &mut fields);
        unread.extend(
            fields.into_iter().filter(|field| !words.contains(&plain(field.rsplit('.').next().unwrap()))),
        );
    }
    unread
}

#[test]
fn each_spec_field_is_read_or_listed_and_the_list_has_nothing_else() {
    let table = COMPATIBILITY.split_once(HEADING).unwrap().1.lines().filter(|line| line.starts_with("| `"));
    let cells = table.map(|row| row.split('|').nth(1).unwrap());
    let listed = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    let covers = |entry: &str, field: &str| format!(".{field}.").contains(&format!(".{entry}."));

    let unread = unread_fields();
    let silent =
        Vec::from_iter(unread.iter().filter(|field| !listed.iter().any(|entry| covers(entry, field))));
    assert!(silent.is_empty(), "neither read nor listed: {silent:#?}");
    let stale =
        Vec::from_iter(listed.iter().filter(|entry| !unread.iter().any(|field| covers(entry, field))));
    assert!(stale.is_empty(), "listed, but read or unknown: {stale:#?}");
}
