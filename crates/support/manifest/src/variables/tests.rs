use proptest::prelude::*;

use super::*;

fn template(text: &str) -> Source {
    Source { name: "t.yaml".into(), text: text.into() }
}

fn fill(text: &str) -> Result<String, String> {
    let known =
        [("NAME", "éast"), ("VERSION", "v1.34.3+ok"), ("PATH", "a/b/c"), ("EMPTY", ""), ("RAW", "$${NAME}")];
    let lookup = |name: &str| known.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    substitute(&template(text), lookup).map(|source| source.text).map_err(|problem| problem.to_string())
}

#[test]
fn every_form_gives_its_value() {
    for (text, expected) in [
        ("a ${NAME} ${ NAME } ${NAME }", "a éast éast éast"),
        ("$NAME $(date) $ $$ $${NAME} $$${NAME} a\\/b $", "$NAME $(date) $ $ ${NAME} $éast a\\/b $"),
        ("${RAW}", "$${NAME}"),
        ("[${EMPTY}]", "[]"),
        ("${UNSET:=a} ${UNSET:-b} ${UNSET=c} ${EMPTY:=d} ${NAME:=e} [${UNSET:=}]", "a b c d éast []"),
        (r#"${UNSET:=["10.0.0.0/8"]} ${UNSET:=""} ${UNSET:=:8443}"#, r#"["10.0.0.0/8"] "" :8443"#),
        ("${UNSET:-x-${ALSO_UNSET:-${NAME}}-y}", "x-éast-y"),
        ("${#NAME} ${NAME^} ${NAME^^} ${UNSET:=${PATH^^}}", "4 Éast ÉAST A/B/C"),
        ("${VERSION:1} ${VERSION:1:4} ${VERSION: -2} [${VERSION:99}]", "1.34.3+ok 1.34 ok []"),
        ("${VERSION#v} ${VERSION#*.} ${VERSION##*.} ${VERSION#[a-z]?}", "1.34.3+ok 34.3+ok 3+ok .34.3+ok"),
        ("${VERSION%+ok} ${VERSION%.*} ${VERSION%%.*} ${VERSION%x}", "v1.34.3 v1.34 v1 v1.34.3+ok"),
        ("${VERSION/+/_} ${VERSION//./-} ${VERSION/./}", "v1.34.3_ok v1-34-3+ok v134.3+ok"),
        (r"${PATH//\//-} ${PATH/#a/x} ${PATH/%c/x} ${PATH/#b/x}", "a-b-c x/b/c a/b/x a/b/c"),
    ] {
        assert_eq!(fill(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn missing_variables_are_listed_together() {
    assert_eq!(
        fill("${B} ${NAME} ${A^^} ${B} ${C:=c} ${C} ${D:-${E}} ${F:-${G}} ${G}").unwrap_err(),
        "t.yaml: no value for A, B, G; set each in the environment or in clusterctl.yaml"
    );
}

#[test]
fn names_include_those_within_defaults() {
    assert_eq!(names(&template("${B:-${A}} $${C} ${B}")).unwrap(), ["A", "B"]);
}

#[test]
fn a_malformed_variable_is_reported_on_the_line_where_it_starts() {
    for text in ["${}", "${NAME", "${NAME:=a\nb", "${{ x }}", "${NAME[0]}", "${NAME:x}"] {
        let problem = fill(&format!("a\n{text}\n")).unwrap_err();
        assert!(problem.starts_with("t.yaml:2: this is not a variable"), "{text}: {problem}");
    }
}

#[test]
fn nesting_and_growth_are_limited() {
    assert!(fill(&"${A:=".repeat(10_000)).unwrap_err().contains("nested more than 100 deep"));
    let growing = format!("{}x{}", "${VERSION///".repeat(20), "}".repeat(20));
    assert!(fill(&growing).unwrap_err().contains("larger than 16 MiB"));
}

proptest! {
    #[test]
    fn doubling_every_dollar_keeps_any_text(text in "[${}a:=\\\\\n]{0,12}") {
        prop_assert_eq!(fill(&text.replace('$', "$$")), Ok(text));
    }

    #[test]
    fn any_operator_is_applied_or_refused(operator in "[-:=#%/^,*?\\[\\]\\\\é09${}]{0,6}") {
        if let Err(problem) = fill(&format!("${{NAME{operator}}}")) {
            prop_assert!(problem.starts_with("t.yaml"), "{}", problem);
        }
    }
}
