mod helm;

use serde_json::json;

use super::*;

const RECORDED: &str = include_str!("tests/go.txt");

fn data() -> Json {
    RECORDED.lines().nth(1).unwrap().parse().unwrap()
}

fn recorded() -> Vec<(&'static str, &'static str)> {
    RECORDED.trim_end().split("\n\n").skip(1).map(|case| case.split_once('\n').unwrap()).collect()
}

fn render(source: &str) -> Result<String, Error> {
    Renderer::new(&data(), Numbers::Floats).render(&Template::parse(source, Dialect::SPRIG)?)
}

fn fault(source: &str) -> Fault {
    render(source).expect_err(source).fault
}

#[test]
fn templates_give_what_go_gave() {
    assert!(recorded().len() > 100);
    for (source, expected) in recorded() {
        match expected {
            "refused" => assert!(Template::parse(source, Dialect::SPRIG).is_err(), "{source}"),
            "fails" => assert!(
                Template::parse(source, Dialect::SPRIG).is_ok() && render(source).is_err(),
                "{source}"
            ),
            text => assert_eq!(render(source), Ok(serde_json::from_str(text).unwrap()), "{source}"),
        }
    }
}

/// The recording is of an older Sprig than Cluster API's, which is 3.3 with semver 3.4 and cast 1.10.
#[test]
fn newer_sprig_behaviour_is_followed() {
    assert_eq!(render(r#"{{ sha512sum "a" | trunc 16 }}"#).unwrap(), "1f40fc92da241694");
    assert_eq!(render(r#"{{ semverCompare ">=1.33-0, <1.35" "1.34.0-rc.1" }}"#).unwrap(), "true");
    assert_eq!(render(r#"{{ int "2.5" }}"#).unwrap(), "2");
}

#[test]
fn a_function_that_cannot_be_used_is_named_even_where_it_would_not_run() {
    let unreached = |name| fault(&format!("{{{{ if false }}}}{{{{ {name} }}}}{{{{ end }}}}"));
    assert_eq!(unreached("toYaml"), Fault::UnknownFunction("toYaml".into()));
    for name in functions::UNREPEATABLE.split(' ') {
        assert_eq!(unreached(name), Fault::UnrepeatableFunction(name.into()));
    }
    for name in functions::UNIMPLEMENTED.split(' ') {
        assert_eq!(unreached(name), Fault::UnimplementedFunction(name.into()));
    }
}

#[test]
fn the_manual_lists_every_refused_function() {
    let manual = include_str!("../../../../docs/reference/variables-and-patches.md").replace("\n  ", " ");
    for names in [functions::UNREPEATABLE, functions::UNIMPLEMENTED] {
        assert!(manual.contains(&format!(": `{}`.\n", names.replace(' ', "` `"))), "{names}");
    }
}

#[test]
fn errors_give_the_line_and_the_cause_but_no_data() {
    for (source, expected) in [
        ("a\n{{ if .yes }}\nb", "line 3: the if on line 2 has no {{ end }}"),
        ("\n\n{{ .name\n\n", "line 3: {{ is never closed"),
        ("{{ .labels.a-b }}", "line 1: '-' cannot be part of a name; use index for such a key"),
        ("\n{{ .absent | upper }}", "line 2: upper: argument 1 must be a string, not a missing value"),
        ("{{ trim }}", "line 1: trim takes 1 argument, not 0"),
        ("{{ semver .name }}", "line 1: semver: argument 1 is not a version"),
        ("{{ b64dec .version }}", "line 1: b64dec: the text is not in that encoding"),
        (
            r#"{{ regexMatch (cat .name "(") "" }}"#,
            "line 1: regexMatch: bad regular expression: unclosed group",
        ),
        (r#"{{ fail "no zone" }}"#, "line 1: fail: no zone"),
    ] {
        assert_eq!(render(source).unwrap_err().to_string(), expected);
    }
}

#[test]
fn dialects_differ_in_functions_and_missing_keys() {
    let with = |dialect, source| Template::parse(source, dialect)?.render(&data());
    assert_eq!(
        with(Dialect::GO, "{{ slice .name 1 3 }} {{ eq .three 3 }} {{ .x }}").unwrap(),
        "ro true <no value>"
    );
    assert_eq!(
        with(Dialect::GO, "{{ upper .name }}").unwrap_err().fault,
        Fault::UnknownFunction("upper".into())
    );
    assert_eq!(
        with(Dialect::GO.strict(), "{{ .deep.x }}").unwrap_err().to_string(),
        "line 1: there is no .x"
    );
    let joining = Dialect::GO.with_function("Join", |a, b| format!("{a}:{b}"));
    assert_eq!(with(joining, r#"{{ "80" | Join .name }}"#).unwrap(), "prod:80");
}

#[test]
fn one_templates_edits_of_the_data_do_not_reach_the_next() {
    let data = json!({ "labels": { "a": "old" } });
    let template = Template::parse(r#"{{ .labels.a }} {{ set .labels "a" "new" }}"#, Dialect::SPRIG).unwrap();
    let mut renderer = Renderer::new(&data, Numbers::Floats);
    for _ in 0..3 {
        assert_eq!(renderer.render(&template).unwrap(), "old map[a:new]");
    }
}

#[test]
fn the_templates_of_one_renderer_share_its_limits() {
    let template = Template::parse("{{ range 150000 }}{{ end }}", Dialect::GO).unwrap();
    let mut renderer = Renderer::new(&Json::Null, Numbers::Floats);
    assert!(renderer.render(&template).is_ok());
    assert_eq!(renderer.render(&template).unwrap_err().fault, Fault::TooManySteps);
}

#[test]
fn runaway_templates_reach_a_limit() {
    let doubled = "{{ $a := list 1 }}{{ range 60 }}{{ $a = list $a $a }}{{ end }}";
    let circular = r#"{{ $a := dict }}{{ $_ := set $a "a" $a }}"#;
    for (source, limit) in [
        ("{{ range 9999999999 }}{{ end }}", Fault::TooManySteps),
        (r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#, Fault::TooDeep),
        (&format!("{{{{ {}1{} }}}}", "(".repeat(9999), ")".repeat(9999)), Fault::TooDeep),
        (&"{{ if 1 }}".repeat(9999), Fault::TooDeep),
        (&r#"{{ block "a" 1 }}"#.repeat(9999), Fault::TooDeep),
        (&"{{ $a := 1 }}".repeat(1001), Fault::TooManyVariables),
        (&"a".repeat(limits::MAX_TEXT + 1), Fault::TooLong),
        (r#"{{ $a := "a" }}{{ range 99 }}{{ $a = printf "%s%s" $a $a }}{{ end }}"#, Fault::TooLong),
        (r#"{{ range 99 }}{{ printf "%30000d" 1 }}{{ end }}"#, Fault::TooLong),
        (r#"{{ repeat 9999999999999 "a" }}"#, Fault::TooLong),
        (r#"{{ indent 9999999999999 "a" }}"#, Fault::TooLong),
        (r#"{{ $a := repeat 9999 "a" }}{{ replace "a" $a $a }}"#, Fault::TooLong),
        (r#"{{ $a := repeat 2000 "a" }}{{ regexReplaceAll "a" $a $a }}"#, Fault::TooLong),
        (r#"{{ regexFindAll ".*[^A]|A" (repeat 99999 "A") -1 }}"#, Fault::TooMuchData),
        (r#"{{ range 999 }}{{ $_ := repeat 999999 "a" }}{{ end }}"#, Fault::TooMuchData),
        ("{{ until 9999999999 }}", Fault::TooMuchData),
        (&format!("{doubled}{{{{ $a }}}}"), Fault::TooLong),
        (&format!("{doubled}{{{{ deepCopy $a }}}}"), Fault::TooMuchData),
        (&format!("{circular}{{{{ toJson $a }}}}"), Fault::TooDeep),
        (&format!("{circular}{{{{ merge $a $a }}}}"), Fault::TooDeep),
        (&format!("{circular}{{{{ deepEqual $a $a }}}}"), Fault::TooDeep),
    ] {
        assert_eq!(fault(source), limit, "{source:.100}");
    }
}

#[test]
fn long_chains_do_not_recurse() {
    let choices =
        format!("{{{{ if 0 }}}}{}{{{{ else }}}}last{{{{ end }}}}", "{{ else if 0 }}".repeat(20_000));
    assert_eq!(render(&choices).unwrap(), "last");
    assert_eq!(render("{{ $a := 1 }}{{ range 30000 }}{{ $a = list $a }}{{ end }}{{ len $a }}").unwrap(), "1");
}

#[test]
fn no_damaged_template_and_no_odd_argument_panics() {
    let data = data();
    let renders = |source: &str| {
        let parsed = Template::parse(source, Dialect::SPRIG);
        parsed.and_then(|template| Renderer::new(&data, Numbers::Floats).render(&template)).is_ok()
    };
    let mut sources = Vec::new();
    for (source, _) in recorded().into_iter().filter(|(source, _)| !source.contains("regex")) {
        for (index, (at, _)) in source.char_indices().enumerate() {
            let (head, tail) = source.split_at(at);
            sources
                .extend([head.to_owned(), format!("{head}{}{tail}", ["é", "\\", "%", "-", "}}"][index % 5])]);
        }
    }
    let odd = ["", ".absent", "-9223372036854775808", "1", r#""é%""#, ".mixed", ".deep"];
    for name in functions::SPRIG.keys().filter(|name| !name.starts_with("must") && !name.contains("until")) {
        let arguments =
            odd.iter().flat_map(|a| odd.iter().flat_map(move |b| odd.map(|c| format!("{a} {b} {c}"))));
        sources.extend(
            arguments.filter(|_| *name != "seq").map(|arguments| format!("{{{{ {name} {arguments} }}}}")),
        );
    }
    let rendered = sources.iter().filter(|source| renders(source)).count();
    assert!(rendered > 5000 && sources.len() - rendered > 5000, "{rendered} of {}", sources.len());
}
