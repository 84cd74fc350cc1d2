mod rules;

use keelwright_manifest::yaml;
use serde_json::json;

use super::*;

fn parse(text: &str) -> Value {
    yaml::parse(text).unwrap()
}

fn prepare_all(definitions: Value) -> Result<Variables, String> {
    Variables::prepare(&serde_json::from_value::<Vec<_>>(definitions).unwrap()).map_err(|it| it.to_string())
}

fn definition(name: &str, schema: &str) -> Value {
    json!({ "name": name, "required": false, "schema": { "openAPIV3Schema": parse(schema) } })
}

/// A class with the one variable `v`. The refusal is shortened to what differs between cases.
fn prepare(schema: &str) -> Result<Variables, String> {
    prepare_all(json!([definition("v", schema)]))
        .map_err(|it| shorten(it, "spec.variables[0].schema.openAPIV3Schema"))
}

fn shorten(refusal: String, path: &str) -> String {
    refusal.replace(path, "").replace(" variable \"v\":", "")
}

fn topology(mut fields: Value) -> Topology {
    (fields["classRef"], fields["version"]) = (json!({ "name": "c" }), json!("v1.34.0"));
    serde_json::from_value(fields).unwrap()
}

fn holding(value: Value) -> Topology {
    topology(json!({ "variables": [{ "name": "v", "value": value }] }))
}

/// The refusal, which is empty for a valid value.
fn verdict(variables: &Variables, value: Value, old: Option<Value>) -> String {
    let mut new = holding(value);
    variables.fill_defaults(&mut new);
    let refusal = variables.check(&new, old.map(holding).as_ref()).err();
    shorten(refusal.map(|it| it.to_string()).unwrap_or_default(), "spec.topology.variables[0].value")
}

#[test]
fn each_keyword_admits_one_value_and_refuses_another() {
    let object = "type: object, properties: {a: {type: integer}, b: {type: integer}}";
    let either = "[{required: [a]}, {required: [b]}]";
    for (schema, valid, invalid, expected) in [
        ("type: string", "a", "1", ": must be a string, not an integer"),
        ("type: string", "''", "null", ": must be a string, not null"),
        ("type: integer", "3.0", "3.5", ": must be an integer, not a decimal number"),
        ("type: number", "3", "'3'", ": must be a number, not a string"),
        ("type: boolean", "false", "[]", ": must be a boolean, not a list"),
        (
            "x-kubernetes-int-or-string: true",
            "25%",
            "true",
            ": must be an integer or a string, not a boolean",
        ),
        (
            "x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], maximum: 3",
            "x",
            "4",
            ": must be at most 3",
        ),
        ("type: string, enum: [a, b]", "b", "c", r#": must be one of "a", "b""#),
        ("type: number, minimum: 1", "1", "0.5", ": must be at least 1"),
        ("type: integer, maximum: 9, exclusiveMaximum: true", "8", "9", ": must be less than 9"),
        ("type: integer, format: int32", "2147483647", "2147483648", ": must have the format int32"),
        ("type: string, maxLength: 2", "éé", "abc", ": has too many characters: the most is 2"),
        (r"type: string, pattern: '^[\w-.]+$'", "a-b.c", "é", r": must match ^[\w-.]+$"),
        (
            "type: array, items: {type: string}, minItems: 1",
            "[a]",
            "[]",
            ": has too few items: the least is 1",
        ),
        (
            "type: array, items: {type: string}, uniqueItems: true",
            "[a, b]",
            "[a, b, a]",
            "[2]: repeats an earlier item",
        ),
        (
            &format!("type: array, items: {{{object}}}"),
            "[{}]",
            "[{}, {a: x}]",
            "[1].a: must be an integer, not a string",
        ),
        (&format!("{object}, required: [b]"), "{b: 1}", "{a: 1}", ".b: is required"),
        (
            &format!("{object}, maxProperties: 1"),
            "{b: 1}",
            "{a: 1, b: 1}",
            ": has too many properties: the most is 1",
        ),
        (object, "{a: 1}", "{c: 1}", ".c: is not in the schema"),
        (
            "type: object, additionalProperties: {type: integer}",
            "{c: 1}",
            "{c: x}",
            ".c: must be an integer, not a string",
        ),
        (
            "type: object, x-kubernetes-preserve-unknown-fields: true, properties: {a: {type: object}}",
            "{c: {d: null}}",
            "{a: {d: 1}}",
            ".a.d: is not in the schema",
        ),
        (
            &format!("{object}, allOf: [{{properties: {{a: {{minimum: 2}}}}}}]"),
            "{a: 2, b: 1}",
            "{a: 1}",
            ".a: must be at least 2",
        ),
        (
            &format!("{object}, anyOf: {either}"),
            "{a: 1, b: 1}",
            "{}",
            ": fits none of the schemas under anyOf",
        ),
        (
            &format!("{object}, oneOf: {either}"),
            "{a: 1}",
            "{a: 1, b: 1}",
            ": must fit exactly one of the schemas under oneOf, but fits 2",
        ),
        ("type: string, not: {enum: [root]}", "me", "root", ": must not fit the schema under not"),
    ] {
        let variables = prepare(&format!("{{{schema}}}")).unwrap();
        assert_eq!(verdict(&variables, parse(valid), None), "", "{schema}");
        assert_eq!(verdict(&variables, parse(invalid), None), expected, "{schema}");
    }
}

#[test]
fn formats_are_checked() {
    for (format, valid, invalid) in [
        ("ipv4", "192.0.2.01", "192.0.2.256"),
        ("ipv6", "2001:db8::1", "192.0.2.1"),
        ("cidr", "2001:db8::/64", "192.0.2.0/33"),
        ("mac", "00:00:5e:00:53:01", "00:00:5e:00:53"),
        ("hostname", "a-1.example", "a_1.example"),
        ("k8s-short-name", "a-1", "a.b"),
        ("k8s-long-name", "a.b", "A.b"),
        ("uri", "https://a.example:8443/b?c", "a.example/b"),
        ("uri", "/path", "https://a b/"),
        ("email", "Ops <ops@a.example>", "ops"),
        ("uuid", "123E4567E89B12D3A456426614174000", "123e4567"),
        ("uuid3", "123e4567-e89b-32d3-0456-426614174000", "123e4567-e89b-42d3-a456-426614174000"),
        ("uuid4", "123e4567-e89b-42d3-a456-426614174000", "123e4567-e89b-42d3-0456-426614174000"),
        ("uuid5", "123e4567-e89b-52d3-8456-426614174000", "123e4567-e89b-42d3-8456-426614174000"),
        ("bsonobjectid", "507f1f77bcf86cd799439011", "507f"),
        ("byte", "aGk=", "aGk"),
        ("date", "2028-02-29", "2027-02-29"),
        ("date-time", "2027-01-31T23:59:00.5+01:00", "2027-01-31T23:59:00"),
        ("duration", "1h30m", "soon"),
        ("duration", "3 days", "3"),
        ("hexcolor", "#fa0", "#fa"),
        ("rgbcolor", "rgb(0, 128,255)", "rgb(0,128,256)"),
        ("ssn", "000-00-0000", "000-00-000"),
        ("isbn", "0-8044-2957-X", "0-8044-2957-1"),
        ("isbn13", "978-0321751041", "978-0321751042"),
        ("creditcard", "5555 5555 5555 4444", "5555 5555 5555 4445"),
    ] {
        let variables = prepare(&format!("{{type: string, format: {format}}}")).unwrap();
        assert_eq!(verdict(&variables, valid.into(), None), "", "{valid}");
        assert_eq!(verdict(&variables, invalid.into(), None), format!(": must have the format {format}"));
    }
    assert!(formats::admits("password", "anything"));
}

#[test]
fn unsound_definitions_are_refused_where_they_go_wrong() {
    let deep = format!("{}{{type: string}}{}", "{type: array, items: ".repeat(32), "}".repeat(32));
    for (schema, expected) in [
        ("{minimum: 1}", ": needs a type"),
        ("{type: array}", ": an array needs items"),
        ("{type: object, properties: {a: {type: text}}}", ".properties.a.type: unknown variant `text`"),
        ("{type: object, additionalProperties: true}", ".additionalProperties: must be a schema"),
        (
            "{type: object, properties: {a: {type: string}}, additionalProperties: {type: string}}",
            ": properties excludes",
        ),
        (
            "{x-kubernetes-int-or-string: true, x-kubernetes-preserve-unknown-fields: true}",
            ": x-kubernetes-int-or-string excludes",
        ),
        ("{type: string, pattern: '(?=a)'}", ".pattern: bad regular expression: look-around"),
        ("{type: string, maxLength: -1}", ".maxLength: invalid value"),
        ("{type: string, anyOf: [{default: a}]}", ".anyOf[0].default: is not allowed within"),
        ("{type: string, not: {type: integer}}", ".not.type: is not allowed within"),
        (
            "{type: object, oneOf: [{properties: {a: {}}}]}",
            ".oneOf[0].properties.a: must also be described outside",
        ),
        ("{type: integer, minimum: 1, default: 0}", ".default: must be at least 1"),
        ("{type: object, default: {a: 1}}", ".default.a: is not in the schema"),
        ("{type: array, items: {type: integer, example: a}}", ".items.example: must be an integer"),
        ("{type: string, enum: [a, 1]}", ".enum[1]: must be a string"),
        ("{type: string, x-metadata: {labels: {'a b': c}}}", ".x-metadata.labels: the key \"a b\""),
        (&deep, ".items: nested more than 32 deep"),
    ] {
        let refusal = prepare(schema).err().expect(schema);
        assert!(refusal.contains(expected), "{schema}: {refusal}");
    }
    for (names, expected) in
        [(["a", "a"], "defined twice"), (["a", "builtin"], "must not be"), (["a", "a.b"], "a dot")]
    {
        let refusal =
            prepare_all(names.iter().map(|name| definition(name, "{type: string}")).collect()).err().unwrap();
        assert!(refusal.starts_with("spec.variables[1].name") && refusal.contains(expected), "{refusal}");
    }
}

fn fleet_variables() -> Variables {
    let disk = "{type: object, properties: {size: {type: integer, default: 20}, kind: {type: string}}}";
    let mut zone = definition("zone", "{type: string}");
    zone["required"] = true.into();
    let definitions = json!([
        definition(
            "disks",
            &format!(
                "{{type: object, default: {{}}, properties: {{extra: {{type: array, items: {disk}}}, \
            root: {}, swap: {disk}}}}}",
                disk.replacen('{', "{default: {}, ", 1)
            )
        ),
        zone,
        definition(
            "pods",
            "{type: integer, default: 110, x-kubernetes-validations: [{rule: self >= oldSelf}]}"
        ),
    ]);
    prepare_all(definitions).unwrap()
}

#[test]
fn defaults_are_appended_filled_in_at_every_depth_and_settle() {
    let mut given = topology(parse(
        "{variables: [{name: pods, value: null}, {name: zone, value: a}],
          workers: {machineDeployments: [{name: w, class: c, variables: {overrides: [{name: disks, value: {extra: [{}, {size: 1}]}}]}}]}}",
    ));
    let expected = topology(parse(
        "{variables: [{name: pods, value: 110}, {name: zone, value: a}, {name: disks, value: {root: {size: 20}}}],
          workers: {machineDeployments: [{name: w, class: c, variables: {overrides:
            [{name: disks, value: {root: {size: 20}, extra: [{size: 20}, {size: 1}]}}]}}]}}",
    ));
    for _ in 0..2 {
        fleet_variables().fill_defaults(&mut given);
        assert_eq!(given, expected);
    }
    assert_eq!(fleet_variables().check(&given, None), Ok(()));
}

#[test]
fn a_refusal_names_each_variable_and_place_but_no_value() {
    let given = topology(parse(
        "{variables: [{name: pods, value: 1}, {name: pods, value: 2}, {name: other, value: hunter2}],
          controlPlane: {variables: {overrides: [{name: disks, value: {extra: [{size: hunter2}]}}]}}}",
    ));
    let expected = [
        "controlPlane.variables.overrides[0].value.extra[0].size: variable \"disks\": must be an integer, not a string",
        "variables: the variable \"zone\" is required",
        "variables[1].name: the variable \"pods\" is set twice",
        "variables[2].name: the class defines no variable \"other\"",
    ];
    let refusal = fleet_variables().check(&given, None).unwrap_err().to_string();
    assert_eq!(refusal, expected.map(|problem| format!("spec.topology.{problem}")).join("; "));
}

#[test]
fn an_override_is_compared_with_that_of_the_same_workers() {
    let with = |pods: [(&str, i32); 2]| {
        let workers = pods.map(|(name, it)| json!({ "name": name, "class": "c", "variables": { "overrides": [{ "name": "pods", "value": it }] } }));
        topology(
            json!({ "variables": [{ "name": "zone", "value": "a" }], "workers": { "machineDeployments": workers } }),
        )
    };
    let old = with([("a", 10), ("b", 50)]);
    assert_eq!(fleet_variables().check(&with([("b", 50), ("a", 10)]), Some(&old)), Ok(()));
    let refusal =
        fleet_variables().check(&with([("b", 20), ("new", 1)]), Some(&old)).unwrap_err().to_string();
    assert_eq!(
        refusal,
        "spec.topology.workers.machineDeployments[0].variables.overrides[0].value: variable \"pods\": must satisfy self >= oldSelf"
    );
}

#[test]
fn defaults_that_multiply_are_cut_short_and_refused() {
    let large = "x".repeat(100_000);
    let variables = prepare(&format!(
        "{{type: array, items: {{type: object, properties: {{a: {{type: string, default: {large}}}}}}}}}"
    ));
    let (variables, mut given) = (variables.unwrap(), holding(vec![json!({}); 50_000].into()));
    variables.fill_defaults(&mut given);
    assert!(size(&given.variables[0].value) < 2 * MAX_SIZE);
    assert!(variables.check(&given, None).unwrap_err().to_string().contains("more than 250000 values"));
}

#[test]
fn a_keyword_that_variables_lack_is_ignored_with_a_warning() {
    let variables =
        prepare("{type: array, items: {type: integer, multipleOf: 2, x-kubernetes-map-type: atomic}}")
            .unwrap();
    assert_eq!(verdict(&variables, json!([3]), None), "");
    assert!(
        matches!(&variables.warnings[..], [first, _] if first.contains("items.multipleOf")),
        "{:?}",
        variables.warnings
    );
}
