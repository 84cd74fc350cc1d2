use super::*;

const OBJECT: &str = "type: object, properties: {
    count: {type: integer}, ratio: {type: number}, name: {type: string}, unset: {type: string},
    snake_case: {type: integer}, with-dash: {type: integer}, namespace: {type: string},
    port: {x-kubernetes-int-or-string: true}, every: {type: string, format: duration},
    since: {type: string, format: date-time}, blob: {type: string, format: byte},
    pools: {type: array, items: {type: object, properties: {size: {type: integer}}}},
    labels: {type: object, additionalProperties: {type: string}},
    free: {x-kubernetes-preserve-unknown-fields: true}}";

fn sample() -> Value {
    parse(
        "{count: 3, ratio: 2, name: héllo, snake_case: 1, with-dash: 2, namespace: ns, port: 80, every: 90s,
          since: '2027-01-31T00:00:00Z', blob: aGk=, pools: [{size: 1}, {size: 2}], labels: {c: x, a-b: z, b: x},
          free: {any: [1]}}",
    )
}

fn with_rule(schema: &str, rule: Value) -> Result<Variables, String> {
    prepare(&format!("{{{schema}, x-kubernetes-validations: [{rule}]}}"))
}

#[test]
fn rules_see_values_as_kubernetes_types_them() {
    for rule in [
        "self.count + 1 == 4 && self.ratio / 4.0 == 0.5 && self.ratio > 1",
        "size(self.name) == 5 && self.name.startsWith('h') && self.name.upperAscii() == 'HéLLO'",
        r"self.namespace.matches('^\\w+$') && !matches(self.name, '^\\w+$')",
        "self.snake_case == 1 && self.with__dash__dash == 2 && self.__namespace__ == 'ns'",
        "has(self.name) && !has(self.unset) && has(self.labels.b) && 'a-b' in self.labels",
        "self.?unset.orValue('none') == 'none' && self.?labels.c.orValue('') == 'x' && !self.labels[?'q'].hasValue()",
        "type(self.port) == int ? self.port < 100 : self.port.endsWith('%')",
        "self.every > duration('1m') && self.since.getFullYear() == 2027 && self.blob == b'hi'",
        "self.pools.all(p, p.size > 0) && self.pools.exists_one(p, p.size == 2) && self.pools.map(p, p.size).sum() == 3",
        "self.labels.filter(k, self.labels[k] == 'x') == ['b', 'c'] && self.free.any[0] == 1",
        "self.unset == 'a' || true",
        r#"self.count - -1 == 4 && 1e-3 > -1.0 && '\'--' + r'\' + "!!" != '' && 0 > -9223372036854775808"#,
        "sets.contains([1, 2, 3], [self.count]) && quantity('1Gi').isGreaterThan(quantity('1G'))",
        "cidr('192.0.2.0/24').containsIP('192.0.2.1') && ip('::1').family() == 6 && url('https://a.example/b').getHost() == 'a.example'",
        "'%s-%d'.format([self.namespace, self.count]).split('-').join('.') == 'ns.3' && !format.dns1123Label().validate('a').hasValue()",
    ] {
        let holds = with_rule(OBJECT, json!({ "rule": rule })).unwrap();
        assert_eq!(verdict(&holds, sample(), None), "", "{rule}");
        let negated = with_rule(OBJECT, json!({ "rule": format!("!({rule})"), "message": "no" })).unwrap();
        assert_eq!(verdict(&negated, sample(), None), ": no", "{rule}");
    }
}

#[test]
fn a_broken_rule_is_explained_in_the_best_words_it_has() {
    for (rule, expected) in [
        ("{rule: self.count > 5}", ": must satisfy self.count > 5"),
        ("{rule: 'false', message: too few, fieldPath: \".labels['a.b']\"}", ".labels.a.b: too few"),
        ("{rule: 'false', message: m, messageExpression: \"'has ' + string(self.count)\"}", ": has 3"),
        ("{rule: 'false', message: m, messageExpression: self.unset}", ": m"),
        ("{rule: 'false', message: m, messageExpression: \"' '\"}", ": m"),
        ("{rule: self.count}", ": the rule self.count gives no boolean"),
        (
            "{rule: self.unset == ''}",
            ": the rule self.unset == '' cannot be evaluated: a field is absent; test for it with has()",
        ),
        (
            "{rule: int(self.name) > 0}",
            ": the rule int(self.name) > 0 cannot be evaluated: int cannot take its arguments",
        ),
        (
            "{rule: '!self.free.any.x'}",
            ": the rule !self.free.any.x cannot be evaluated: an operand has the wrong type or is out of range",
        ),
    ] {
        assert_eq!(verdict(&with_rule(OBJECT, parse(rule)).unwrap(), sample(), None), expected);
    }
}

#[test]
fn a_rule_about_change_needs_an_old_value_in_the_same_place() {
    let fixed = "{type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: is fixed}]}";
    let variables = prepare(&format!("{{type: object, additionalProperties: {fixed}}}")).unwrap();
    for (old, expected) in
        [(None, ""), (Some("{a: x}"), ""), (Some("{b: z}"), ""), (Some("{a: z}"), ".a: is fixed")]
    {
        assert_eq!(verdict(&variables, parse("{a: x}"), old.map(parse)), expected);
    }
    let in_list = prepare(&format!("{{type: array, items: {fixed}}}")).err().unwrap();
    assert!(
        in_list.starts_with(".items.x-kubernetes-validations[0].rule: oldSelf cannot be used within a list")
    );
}

#[test]
fn unsound_rules_are_refused_with_the_class() {
    for (rule, expected) in [
        (json!({ "rule": "self.count >" }), "rule: is not CEL"),
        (json!({ "rule": "this does not compile" }), "rule: is not CEL"),
        (json!({ "rule": "!!true" }), "rule: a sign follows another"),
        (json!({ "rule": "1 in [- // a\n-self.count]", "message": "m" }), "rule: a sign follows another"),
        (json!({ "rule": format!("{}true{}", "!#!(".repeat(60), ")".repeat(60)) }), "rule: is not CEL"),
        (json!({ "rule": format!("{}1{}", "-#-(".repeat(60), ")".repeat(60)) }), "rule: is not CEL"),
        (json!({ "rule": " " }), "rule: must have 1 to 4096 bytes"),
        (json!({ "rule": "count > 1" }), "rule: count is not defined"),
        (json!({ "rule": "self.cuont > 1" }), "rule: the schema has no field cuont"),
        (json!({ "rule": "self.pools.all(p, has(p.name))" }), "rule: the schema has no field name"),
        (json!({ "rule": "self.name.shout()" }), "rule: there is no function shout"),
        (json!({ "rule": "self.labels.all(k, v, v != '')" }), "rule: there is no function all"),
        (json!({ "rule": "Pod{a: 1} == self" }), "rule: cannot construct"),
        (json!({ "rule": format!("{}1 > 0", "1+".repeat(2000)) }), "rule: nested more than 40 deep"),
        (json!({ "rule": format!("{}true{}", "(".repeat(2000), ")".repeat(2000)) }), "rule: is not CEL"),
        (json!({ "rule": "true\n&& true" }), "message: is required"),
        (json!({ "rule": "true", "message": "a\nb" }), "message: must be one line"),
        (
            json!({ "rule": "true", "messageExpression": "self.other" }),
            "messageExpression: the schema has no field other",
        ),
        (json!({ "rule": "true", "fieldPath": ".pools[0]" }), "fieldPath: must lead to a field"),
    ] {
        let refusal = with_rule(OBJECT, rule.clone()).err().unwrap_or_else(|| panic!("{rule}"));
        assert!(refusal.starts_with(&format!(".x-kubernetes-validations[0].{expected}")), "{refusal}");
    }
    for (sample, field) in [("default: 0", "default"), ("example: 0", "example"), ("enum: [1, 0]", "enum[1]")]
    {
        let refusal =
            with_rule(&format!("type: integer, {sample}"), json!({ "rule": "self > 0" })).err().unwrap();
        assert_eq!(refusal, format!(".{field}: must satisfy self > 0"));
    }
}

#[test]
fn the_deepest_rule_in_the_deepest_schema_fits_a_small_stack() {
    let rule = format!("self{} == 'a'", ".trim()".repeat(38));
    let innermost = format!("{{type: string, x-kubernetes-validations: [{}]}}", json!({ "rule": rule }));
    let variables =
        prepare(&format!("{}{innermost}{}", "{type: array, items: ".repeat(31), "}".repeat(31))).unwrap();
    assert_eq!(verdict(&variables, parse(&format!("{}a{}", "[".repeat(31), "]".repeat(31))), None), "");
}

#[test]
fn costly_rules_are_stopped_and_ordinary_ones_are_not() {
    let list = "type: array, items: {type: string}";
    let names = |count: usize| Value::from_iter((0..count).map(|index| format!("name-{index}")));
    let unique =
        with_rule(list, json!({ "rule": "self.all(a, a.matches('^name') && self.exists_one(b, a == b))" }))
            .unwrap();
    assert_eq!(verdict(&unique, names(100), None), "");

    let doubling = ".map(a, a + a + a + a)".repeat(11);
    let large = json!(["x".repeat(500_000)]);
    for (rule, value) in [
        ("self.all(a, self.all(b, self.all(c, true))) || true", names(3000)),
        (&format!("size(self{doubling}) > 0"), large.clone()),
        ("self[0].replace('x', self[0]) != ''", large.clone()),
        ("self[0].findAll('.*y|x') != []", large),
        ("size(lists.range(9999999999)) > 0", names(1)),
        ("'%.999999999f'.format([1.0]) != ''", names(1)),
        ("size(self.distinct()) > 0", names(20_000)),
    ] {
        let refusal = verdict(&with_rule(list, json!({ "rule": rule })).unwrap(), value, None);
        assert_eq!(
            refusal, ": checking takes more than 2000000 steps; simplify the rules or values",
            "{rule}"
        );
    }
}
