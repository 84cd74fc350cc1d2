use serde_json::{Value, json};

use super::of_input;

/// Each change as `path: before > after`, with `?` for hidden values and `-` for absent ones.
fn lines(before: Value, after: Value) -> Vec<String> {
    let shown = |value: Option<Value>| value.map_or("-".into(), |value| value.to_string());
    let line = |field: crate::FieldChange| {
        if field.hidden {
            format!("{}: ?{}{}", field.path, shown(field.before), shown(field.after)).replace("?--", "?")
        } else {
            format!("{}: {} > {}", field.path, shown(field.before), shown(field.after))
        }
    };
    of_input(&before, &after).into_iter().map(line).collect()
}

fn specs(before: Value, after: Value) -> Vec<String> {
    lines(json!({ "spec": before }), json!({ "spec": after }))
}

#[test]
fn only_the_fields_that_differ_are_named() {
    assert_eq!(
        specs(
            json!({ "a": 1, "b": { "c": [1], "d": "x" } }),
            json!({ "a": 1, "b": { "c": [1, 2] }, "e": { "f": {} } })
        ),
        ["spec.b.c: [1] > [1,2]", r#"spec.b.d: "x" > -"#, "spec.e.f: - > {}"]
    );
}

#[test]
fn status_and_bookkeeping_are_no_change() {
    let object = |mark: &str| {
        let annotations = json!({ "keelwright.io/notes": mark });
        json!({ "metadata": { "resourceVersion": mark, "annotations": annotations }, "status": { "phase": mark } })
    };
    assert_eq!(lines(object("1"), object("2")), [""; 0]);
    assert_eq!(
        lines(object("1"), json!({ "metadata": { "labels": { "a.io/b": "c" } } })),
        [r#"metadata.labels[a.io/b]: - > "c""#]
    );
}

#[test]
fn items_are_matched_by_name_and_a_new_order_is_a_change() {
    let item = |name: &str, value: u8| json!({ "name": name, "value": value });
    assert_eq!(
        specs(json!([item("a", 1), item("b", 2)]), json!([item("new", 0), item("a", 1), item("b", 3)])),
        ["spec[b].value: 2 > 3", "spec[new].value: - > 0"]
    );
    assert_eq!(
        specs(json!([item("a", 1), item("b", 2)]), json!([item("b", 2), item("a", 1)])),
        [r#"spec: ["a","b"] > ["b","a"]"#]
    );
    assert_eq!(
        specs(json!([item("a", 1), item("a", 2)]), json!([item("a", 1), item("a", 3)])),
        ["spec[1].value: 2 > 3"]
    );
}

#[test]
fn the_data_of_secrets_and_config_maps_is_hidden() {
    for kind in ["Secret", "ConfigMap"] {
        let object = |value: &str| json!({ "kind": kind, "data": { "same": "x", "key": value } });
        assert_eq!(lines(object("hunter2"), object("hunter3")), ["data.key: ?"]);
    }
}

#[test]
fn no_secret_in_bootstrap_data_variables_or_patches_is_shown() {
    let spec = json!({
        "files": [{ "path": "/etc/a", "content": "hunter2", "permissions": "0600" }],
        "users": [{ "name": "ada", "passwd": "hunter2" }],
        "preKubeadmCommands": ["login hunter2"],
        "bootstrapTokens": [{ "token": "hunter2" }],
        "variables": [
            { "name": "dbPassword", "value": "hunter2", "schema": { "default": "hunter2" } },
            { "name": "proxy", "value": { "url": "http://ada:hunter2@proxy.test" } },
        ],
        "serverMetadata": [{ "key": "password", "value": "hunter2" }],
        "jsonPatches": [
            { "path": "/spec/files/-", "value": { "content": "hunter2" } },
            { "path": "/spec/files/0/content", "value": "hunter2" },
            { "path": "/spec/files", "valueFrom": { "template": "- content: hunter2" } },
            { "path": "/spec/postKubeadmCommands/-", "valueFrom": { "template": "hunter2" } },
        ],
    });
    // A value that changes its type is shown whole.
    for other in [json!({}), json!({ "files": 1, "users": 1, "variables": 1, "jsonPatches": 1 })] {
        for shown in [specs(other.clone(), spec.clone()), specs(spec.clone(), other)] {
            assert!(!shown.concat().contains("hunter2"), "{shown:#?}");
        }
    }
    let shown = specs(json!({}), spec);
    assert!(shown.contains(&"spec.files[/etc/a].content: ?".to_owned()), "{shown:#?}");
    assert!(shown.contains(&r#"spec.files[/etc/a].permissions: - > "0600""#.to_owned()), "{shown:#?}");
}
