//! No spec field is ignored in silence: a controller reads it, or the compatibility page says what becomes of it.
//!
//! With every field deprecated, the compiler lists each use. A field's title in the schema equals its deprecation note.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

const COMPATIBILITY: &str = include_str!("../../../../../docs/reference/compatibility.md");
const HEADING: &str = "## Fields that no controller reads";

/// Whether a use in this file gives a field an effect. Validation, conversion and reports do not.
fn acts_on_fields(file: &str) -> bool {
    let layers = ["controllers/", "providers/", "runtime/engine/", "model/contract/", "model/api/"];
    layers.iter().any(|layer| file.starts_with(&format!("crates/{layer}"))) && !file.contains("/admission")
}

/// Whether the use only sets the field, as in `Spec { field: value }`. A pattern that renames a field looks the same.
fn is_initializer(span: &Value) -> bool {
    let line = &span["text"][0];
    let start = usize::try_from(line["highlight_start"].as_u64().unwrap()).unwrap() - 1;
    let used: String = line["text"].as_str().unwrap().chars().skip(start).collect();
    used.trim_start_matches(|each: char| each.is_alphanumeric() || "_#".contains(each)).starts_with(": ")
}

fn fields_read() -> BTreeSet<String> {
    let arguments =
        "check --workspace --offline --features keelwright-api/deprecate-fields --message-format json";
    let output = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let read = lines.filter_map(|line| {
        let warning = &line.unwrap()["message"];
        let (_, note) =
            warning["message"].as_str()?.strip_prefix("use of deprecated field")?.split_once("`: ")?;
        let span = &warning["spans"][0];
        let is_derived =
            span["expansion"]["macro_decl_name"].as_str().is_some_and(|name| name.starts_with('#'));
        let counts = acts_on_fields(span["file_name"].as_str()?) && !is_derived && !is_initializer(span);
        counts.then(|| note.to_owned())
    });
    read.collect()
}

/// Adds the path of each field that is not read, without those below it.
fn add_unread(schema: &Value, path: &str, read: &BTreeSet<String>, unread: &mut Vec<String>) {
    let schema = schema.get("items").or(schema.get("additionalProperties")).unwrap_or(schema);
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        // Kubernetes' own types have no title, and are used whole.
        let Some(title) = field["title"].as_str().filter(|title| title.starts_with("keelwright_api")) else {
            continue;
        };
        let path = format!("{path}.{name}");
        if read.contains(title) {
            add_unread(field, &path, read, unread);
        } else {
            unread.push(path);
        }
    }
}

#[test]
#[ignore = "slow"]
fn each_spec_field_is_read_or_listed_and_the_list_has_nothing_else() {
    let (read, mut unread) = (fields_read(), Vec::new());
    for maker in super::makers() {
        let schema = json!((maker.plain)().spec.versions[0].schema);
        let spec = &schema["openAPIV3Schema"]["properties"]["spec"];
        add_unread(spec, &format!("{}.spec", maker.kind), &read, &mut unread);
    }

    let rows = COMPATIBILITY.split_once(HEADING).unwrap().1.lines().filter(|line| line.starts_with("| `"));
    let cells = rows.map(|row| row.split('|').nth(1).unwrap());
    let listed: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let covers = |entry: &str, field: &str| format!(".{field}.").contains(&format!(".{entry}."));

    let silent: Vec<_> =
        unread.iter().filter(|field| !listed.iter().any(|entry| covers(entry, field))).collect();
    let stale: Vec<_> =
        listed.iter().filter(|entry| !unread.iter().any(|field| covers(entry, field))).collect();
    assert!(silent.is_empty(), "neither read nor listed: {silent:#?}");
    assert!(stale.is_empty(), "listed, but read or unknown: {stale:#?}");
}
