use super::*;
use crate::{Source, parse};

fn schemas() -> Schemas {
    let spec = json!({"type": "object", "properties": {
        "replicas": {"type": "integer"},
        "ratio": {"type": "number"},
        "surge": {"x-kubernetes-int-or-string": true},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "files": {"type": "array", "items": {"type": "object", "properties": {"content": {"type": "string"}}}},
    }});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let versions = json!([{"name": "v1", "served": false}, {"name": "v2", "served": true, "schema": schema}]);
    Schemas::new([&json!({"spec": {"group": "a.test", "names": {"kind": "Widget"}, "versions": versions}})])
}

fn problems(text: &str) -> String {
    let schemas = schemas();
    let source = Source { name: "m.yaml".into(), text: text.into() };
    parse(source, |document| schemas.check(document)).err().map(|e| e.to_string()).unwrap_or_default()
}

const HEAD: &str = "apiVersion: a.test/v2\nkind: Widget\nmetadata: {name: w}\n";

#[test]
fn whatever_the_server_would_accept_passes() {
    for spec in
        ["{replicas: 3.0, ratio: 1, surge: 1}", "{surge: 20%, free: {a: [{b: 1}]}, files: null}", "null"]
    {
        assert_eq!(problems(&format!("{HEAD}spec: {spec}\n")), "", "{spec}");
    }
}

#[test]
fn all_problems_are_reported_in_line_order_without_their_values() {
    let spec = "spec:\n  surge: [1]\n  Replica: 1\n  files:\n  - content: 123456\n    mode: hunter2\n  replicas: hunter2\n";
    assert_eq!(
        problems(&format!("{HEAD}{spec}")),
        "m.yaml:5: Widget/w: spec.surge: expected an integer or a string, found a list\n\
         m.yaml:6: Widget/w: spec.Replica: unknown field; did you mean replicas?\n\
         m.yaml:8: Widget/w: spec.files[0].content: expected a string, found an integer; put the value in quotes\n\
         m.yaml:9: Widget/w: spec.files[0].mode: unknown field\n\
         m.yaml:10: Widget/w: spec.replicas: expected an integer, found a string"
    );
}

#[test]
fn metadata_is_checked_for_every_kind() {
    for kind in ["Widget", "Other"] {
        let text = format!("apiVersion: a.test/v2\nkind: {kind}\nmetadata:\n  name: w\n  lables: {{}}\n");
        assert_eq!(
            problems(&text),
            format!("m.yaml:5: {kind}/w: metadata.lables: unknown field; did you mean labels?")
        );
    }
}

#[test]
fn a_version_that_is_not_served_names_the_one_to_use() {
    assert_eq!(
        problems(&HEAD.replace("v2", "v1")),
        "m.yaml:1: Widget/w: apiVersion: v1 is not served; write the object for a.test/v2"
    );
}

#[test]
fn a_variable_in_place_of_a_number_points_to_generate_yaml() {
    assert!(problems(&format!("{HEAD}spec:\n  replicas: ${{COUNT}}\n")).contains("keelwright generate yaml"));
}

#[test]
fn empty_fields_are_dropped_only_where_the_schema_rules_a_null_out() {
    let text = format!("{HEAD}spec:\n  replicas:\n  files: [{{content: }}]\n  free: {{a: }}\n");
    let documents = parse(Source { name: "m.yaml".into(), text }, |_| Vec::new()).unwrap();
    assert_eq!(schemas().without_nulls(&documents[0])["spec"], json!({"files": [{}], "free": {"a": null}}));
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let fields = (0..80).map(|n| format!("field{n}: 1\n")).collect::<String>();
    assert!(problems(&format!("{HEAD}{fields}")).ends_with("field49: unknown field\nand 30 more"));
}
