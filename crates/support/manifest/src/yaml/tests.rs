use proptest::prelude::*;
use serde_json::json;

use super::*;

fn fault(text: &str) -> (usize, Fault) {
    documents(text).unwrap_err()
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    for (text, meaning) in [
        ("0644", json!(420)),
        ("0o644", json!(420)),
        ("'0644'", json!("0644")),
        ("089", json!(89)),
        ("-0x1F", json!(-31)),
        ("0b101", json!(5)),
        ("1_000", json!(1000)),
        ("1e3", json!(1000)),
        ("3.0", json!(3)),
        ("1.30", json!(1.3)),
        ("18446744073709551615", json!(u64::MAX)),
        ("-9223372036854775808", json!(i64::MIN)),
        ("++1", json!("++1")),
        ("-inf", json!("-inf")),
        ("1.34.3", json!("1.34.3")),
        ("12:30", json!("12:30")),
        ("2026-12-25", json!("2026-12-25")),
        ("yes", json!(true)),
        ("Off", json!(false)),
        ("oN", json!("oN")),
        ("~", json!(null)),
        ("", json!(null)),
        ("!!str 12", json!("12")),
        ("!!int '12'", json!(12)),
        ("!!binary aGk=", json!("hi")),
        ("{80: a, on: b}", json!({"80": "a", "true": "b"})),
    ] {
        assert_eq!(parse(&format!("key: {text}\n")).unwrap(), json!({"key": meaning}), "{text}");
    }
}

#[test]
fn merges_apply_in_the_order_written() {
    let text = "a: &a {p: 1, q: 1}\nb: &b {p: 2, r: 2}\nlist: {<<: [*a, *b], q: 3}\nlate: {p: 3, <<: *a}\n";
    let value = parse(text).unwrap();
    assert_eq!(value["list"], json!({"p": 1, "q": 3, "r": 2}));
    assert_eq!(value["late"], json!({"p": 1, "q": 1}));
}

#[test]
fn streams_split_into_their_non_empty_documents() {
    for text in [
        "---\n# nothing\n---\na: 1\n---\n---\nb: \"😀/\"\n...\n",
        "\u{feff}a: 1\r\n---\r\n\u{feff}b: 😀/\r\n",
        r#"{"a":1}{"b":"\ud83d\ude00\/"}"#,
        "{\n\t\"a\": 1\n}\n{\n\t\"b\":\t\"😀/\"\n}\n",
        "{\"a\": 1}\n---\nb: 😀/\n",
        "{a: 1}\n---\n{b: 😀/}\n",
    ] {
        assert_eq!(parse_all(text).unwrap(), [json!({"a": 1}), json!({"b": "😀/"})], "{text}");
    }
    assert_eq!(parse("# nothing\n").unwrap(), Value::Null);
    assert!(matches!(parse("a: 1\n---\nb: 2"), Err(Error::Read { line: 3, fault: Fault::SecondDocument })));
}

#[test]
fn faults_name_their_line() {
    assert_eq!(fault("a: 1\nb: 2\na: 3\n"), (3, Fault::DuplicateKey { key: "a".into(), first: 1 }));
    assert_eq!(fault("a: 1\nb: {{ name }}\n"), (2, Fault::ComplexKey));
    assert_eq!(fault("a: 1\n<<: 2\n"), (2, Fault::BadMerge));
    assert_eq!(fault("a: &a\n- *a\n"), (2, Fault::CircularAlias));
    assert_eq!(fault("a: !!int many\n"), (1, Fault::WrongTag("int".into())));
    assert_eq!(fault("a: -.inf\n"), (1, Fault::NotFinite));
    assert!(matches!(fault("a: 1\n---\nb: c: d\n"), (3, Fault::Syntax { .. })));
    assert!(matches!(fault("{\"a\": 1}\n{\"b\": 1}\n{\"c\": ]}\n"), (3, Fault::Syntax { .. })));
}

#[test]
fn nesting_is_limited_even_through_aliases() {
    let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(parse(&nested(MAX_DEPTH, "1")).is_ok());
    assert_eq!(fault(&nested(MAX_DEPTH + 1, "1")).1, Fault::TooDeep);
    assert_eq!(fault(&format!("a: &a {}\nb: {}\n", nested(60, "1"), nested(60, "*a"))), (2, Fault::TooDeep));
    assert!(parse(&"[".repeat(100_000)).is_err());
}

#[test]
fn aliases_cannot_multiply_a_file_without_bound() {
    let doubling = |seed: &str, times: usize| {
        let levels = (0..times).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}]\n", n + 1));
        format!("a0: &a0 {seed}\n{}", levels.collect::<String>())
    };
    assert_eq!(fault(&doubling("[]", 40)).1, Fault::TooLarge);
    assert_eq!(fault(&doubling(&"x".repeat(20_000), 10)).1, Fault::TooLarge);
}

#[test]
fn output_is_laid_out_as_kubectl_would() {
    let value =
        json!({"files": [{"content": "a\n\n  b\n", "path": "/etc/a"}, [1, 2]], "map": {"a": {}, "b": []}});
    let expected =
        "files:\n- content: |\n    a\n\n      b\n  path: /etc/a\n- - 1\n  - 2\nmap:\n  a: {}\n  b: []\n";
    assert_eq!(to_string(&value).unwrap(), expected);
}

#[test]
fn whatever_any_reader_might_reinterpret_is_quoted() {
    for text in
        ["yes", "y", "Null", "~", "", "0644", "1e3", "12:30", "2026-12-25", "=", "<<", "a: b", "a #b", "é"]
    {
        assert_eq!(to_string(&text).unwrap(), format!("\"{text}\"\n"));
    }
    assert_eq!(to_string(&"\u{85}\u{2028}\r\0").unwrap(), "\"\\u0085\\u2028\\u000d\\u0000\"\n");
    assert_eq!(to_string(&[1e300, 1e-7]).unwrap(), "- 1.0e+300\n- 1.0e-7\n");
}

fn text() -> impl Strategy<Value = String> {
    let awkward = prop::sample::select(vec![
        "a", "yes", "0644", "1e3", " ", "\n", "\n", "\t", "\r", ":", "#", "-", "---", "...", "\"", "'", "\\",
        "|", "{", "]", ",", "&", "*", "!", "%", "<<", "é", "😀", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}",
    ]);
    prop_oneof![
        20 => prop::collection::vec(awkward, 0..8).prop_map(|parts| parts.concat()),
        5 => prop::collection::vec(any::<char>(), 0..8).prop_map(String::from_iter),
        1 => (190..220_usize).prop_map(|words| "long ".repeat(words) + "line"),
    ]
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        8 => text().prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_filter("whole floats become integers", |f| f.fract() != 0.0).prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn every_value_reads_back_as_written(value in value()) {
        prop_assert_eq!(parse(&to_string(&value)?)?, value);
    }

    #[test]
    fn no_text_panics_the_reader(parts in prop::collection::vec(text(), 0..6)) {
        if let Err((line, _)) = documents(&parts.concat()) {
            prop_assert!(line >= 1);
        }
    }
}

#[test]
fn text_for_jinja_is_written_without_escapes() {
    for text in [
        "\techo {{ a[\"b\"] }}\n",
        "  true \n{{ a.split(\".\") }}  ",
        "\n{% if a == \"b\" %}c{% endif %}d\n\n",
        "echo '{{ a[\"b\"] }}'",
    ] {
        for value in [json!([text]), json!({ "a": [{ "b": text, "c": [text] }], "d": 1 })] {
            let written = to_string(&value).unwrap();
            assert!(!written.contains('\\'), "{written}");
            assert_eq!(parse(&written).unwrap(), value, "{written}");
        }
    }
}
