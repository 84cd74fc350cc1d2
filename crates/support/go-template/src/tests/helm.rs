//! Calls every function with many arguments, here and in Helm, which has Go's templates and Sprig.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// Helm has its own functions of these names.
const HELMS_OWN: [&str; 4] = ["fromJson", "mustFromJson", "mustToJson", "toJson"];
/// They give a dictionary's items in random order.
const UNORDERED: [&str; 2] = ["keys", "values"];

/// Sprig garbles text that is not ASCII in these.
const ASCII_ONLY: [&str; 2] = ["initials", "nospace"];

/// A missing value and a decimal in a string are left out: Helm reads the first in its own way, and has an older
/// library than Cluster API for the second.
const ARGUMENTS: &[&str] = &[
    r#""""#,
    r#""a""#,
    r#"".""#,
    r#"" Two words\n\tand_more-Here ""#,
    r#""größe élan İ""#,
    r#""/a/../b//c.tar.gz/""#,
    r#""v1.33.4-rc.1+b""#,
    r#""1.2.0""#,
    r#""^1.2""#,
    r#""010""#,
    r#""-7""#,
    r#""(a|o)+""#,
    r#""%v|%5s|%d""#,
    r#""YQ==""#,
    r#""https://u:p@host.test:80/a%20b?q=1#f""#,
    r#""<a href='x'>&\"""#,
    "0",
    "1",
    "3",
    "-2",
    "12",
    "(float64 3)",
    "-2.5",
    "1e17",
    "true",
    "false",
    "(int64 2)",
    "list",
    r#"(list "b" "a" "b" "")"#,
    r#"(list 1 2.5 nil (list 1))"#,
    r#"(splitList "," "x,y")"#,
    "dict",
    r#"(dict "a" 0 "b" (dict "c" "d"))"#,
    r#"(dict "a" "x" "b" (dict "c" "" "e" (list 1)))"#,
];

const TRIES: usize = 3000;
const RESULTS_OF_EACH: usize = 150;
/// Each needs a run of Helm.
const FAILURES_OF_EACH: usize = 4;

/// Our failures where Go has a result, as the manual lists them.
const DELIBERATE: [&str; 2] = ["the text is not in that encoding", "is not implemented for float64"];

/// What each template gives, or `None` if one fails.
fn helm(sources: &[&str]) -> Option<Vec<String>> {
    let chart = tempfile::tempdir().unwrap();
    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: cases, version: 0.1.0}").unwrap();
    let cases = sources.iter().enumerate().map(|(index, source)| {
        format!(r#"{{{{ define "{index}" }}}}{source}{{{{ end }}}}case{index}: x{{{{ include "{index}" dict | b64enc }}}}"#)
    });
    fs::write(chart.path().join("templates/all.yaml"), Vec::from_iter(cases).join("\n")).unwrap();
    let output =
        Command::new("helm").arg("template").arg(chart.path()).output().expect("this test needs helm");
    let text = String::from_utf8(output.stdout).unwrap();
    let results = text.lines().filter_map(|line| line.strip_prefix("case")?.split_once(": x"));
    let decoded =
        |(_, result)| String::from_utf8_lossy(&BASE64_STANDARD.decode(result).unwrap()).into_owned();
    output.status.success().then(|| results.map(decoded).collect())
}

fn compare(cases: &[(String, String)], differences: &mut Vec<String>) {
    match (helm(&Vec::from_iter(cases.iter().map(|(source, _)| source.as_str()))), cases) {
        (Some(results), _) => {
            assert_eq!(results.len(), cases.len());
            let differing = cases.iter().zip(results).filter(|((_, ours), theirs)| ours != theirs);
            differences.extend(
                differing.map(|((source, ours), theirs)| format!("{source}: {ours:?}, not {theirs:?}")),
            );
        }
        (None, [(source, ours)]) => differences.push(format!("{source}: {ours:?}, not a failure")),
        (None, _) => {
            // One example of a function is enough.
            let earlier = differences.len();
            for half in cases.chunks(cases.len().div_ceil(2)) {
                if differences.len() == earlier {
                    compare(half, differences);
                }
            }
        }
    }
}

#[test]
#[ignore = "long, helm"]
fn every_function_gives_what_it_gives_in_helm() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut differences = Vec::new();
    let names = BTreeSet::from_iter(functions::SPRIG.keys().copied());
    for name in names.into_iter().filter(|name| !HELMS_OWN.contains(name) && !UNORDERED.contains(name)) {
        let (mut results, mut failures) = (BTreeMap::new(), BTreeMap::new());
        for _ in 0..TRIES {
            let arguments =
                Vec::from_iter((0..random.usize(..=3)).map(|_| ARGUMENTS[random.usize(..ARGUMENTS.len())]));
            let source =
                format!("{{{{ $v := {name} {} }}}}{{{{ printf \"%T %v\" $v $v }}}}", arguments.join(" "));
            match render(&source) {
                _ if ASCII_ONLY.contains(&name) && !source.is_ascii() => {}
                Ok(text) if results.len() < RESULTS_OF_EACH => drop(results.insert(source, text)),
                Err(Error { fault: Fault::Failed(cause), .. }) if !cause.contains(" takes ") => {
                    drop(failures.insert(cause, source));
                }
                _ => {}
            }
        }
        compare(&Vec::from_iter(results), &mut differences);
        failures.retain(|cause, _| !DELIBERATE.iter().any(|listed| cause.contains(listed)));
        for (cause, source) in random.choose_multiple(&failures, FAILURES_OF_EACH) {
            differences.extend(helm(&[source]).map(|theirs| format!("{source}: {cause}, not {theirs:?}")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
