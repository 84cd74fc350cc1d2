//! Verdicts on new and edited objects, and what is stored of those that both sides accept.

use keelwright_harness::fleet::{condition, items, name};
use keelwright_harness::wait_for;
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use super::differences::{Facts, Report};
use super::random::{Editor, cases};
use super::side::{Side, Sides, Verdict, paused, with_both_sides};

const CLASS: &str = include_str!("../../../../../../examples/class-in-memory.yaml");
const OTHERS: [&str; 5] = [
    include_str!("../../../../../../examples/in-memory.yaml"),
    include_str!("../../../../../../examples/machine-pool.yaml"),
    include_str!("../../../../../../examples/health-check.yaml"),
    include_str!("../../../../../../examples/resource-set.yaml"),
    include_str!("more_kinds.yaml"),
];

/// Stores the examples, and returns those whose kinds Cluster API's managers admit.
fn store_examples(sides: &Sides) -> Vec<Value> {
    let mut class = yaml::parse_all(CLASS).unwrap();
    let others = OTHERS.iter().flat_map(|manifest| yaml::parse_all(manifest).unwrap());
    let others = class.pop().into_iter().chain(others).filter(|object| object["spec"].is_object());
    let others = Vec::from_iter(others.map(|object| paused(&object, name(&object))));
    for side in sides {
        class.iter().for_each(|object| drop(side.create(object, "").unwrap()));
        wait_for("the class's variables", || {
            condition(&items(side.plane(), "clusterclasses")[0], "VariablesReady") == Some("True")
        });
        others.iter().for_each(|object| drop(side.create(object, "").unwrap()));
    }
    let is_of_provider = |object: &Value| object["kind"].as_str().unwrap().starts_with("Dev");
    class.into_iter().chain(others).filter(|object| !is_of_provider(object)).collect()
}

fn names_a_missing_class(topology: &Value) -> bool {
    let is_in_default =
        [&topology["classNamespace"], &topology["classRef"]["namespace"]].iter().all(|each| each.is_null());
    let is_example = topology["class"] == "simulated" || topology["classRef"]["name"] == "simulated";
    topology.is_object() && !(is_in_default && is_example)
}

/// What random edits seldom reach.
fn rare_edit(what: &str) -> Option<Value> {
    let strategy = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } });
    match what {
        "v1beta2 ClusterClass" => Some(json!({ "kubernetesVersions": ["v1.34"] })),
        "v1beta2 KubeadmControlPlaneTemplate" => {
            Some(json!({ "template": { "spec": { "rollout": { "strategy": strategy } } } }))
        }
        _ => None,
    }
}

/// Returns whether both sides accept the request.
fn compare(report: &mut Report, request: &str, edits: &str, verdicts: [Verdict; 2]) -> bool {
    let is_accepted = verdicts.iter().all(Result::is_ok);
    let differences = match verdicts {
        [Ok(ours), Ok(theirs)] => Facts::differences(&[ours, theirs].map(|object| {
            Facts::of(request, &json!({ "labels": object["metadata"]["labels"], "spec": object["spec"] }))
        })),
        [Ok(_), Err(reason)] => vec![format!("{request}: accepted | {reason}")],
        [Err(reason), Ok(_)] => vec![format!("{request}: {reason} | accepted")],
        [Err(_), Err(_)] => Vec::new(),
    };
    report.add(edits, differences.into_iter().map(|line| line.replace('\n', " ")));
    is_accepted
}

#[test]
#[ignore = "long, upstream"]
fn admission_gives_the_verdicts_and_defaults_of_upstream() {
    with_both_sides(|sides @ [_, theirs]| {
        let (mut report, mut editor, mut count) = (Report::new("admission"), Editor::new(0.15), 0);
        for example in store_examples(sides) {
            for version in ["v1beta2", "v1beta1"] {
                let stored = theirs.read_as(&example, version).unwrap();
                let (schema, what) =
                    (theirs.schema_of(&stored), format!("{version} {}", stored["kind"]).replace('"', ""));
                let mut accepted = 0;
                let rare = rare_edit(&what);
                for case in 0..cases(200) + usize::from(rare.is_some()) {
                    let mut edited = paused(&stored, name(&stored));
                    let edits = match rare.as_ref().filter(|_| case == cases(200)) {
                        Some(patch) => {
                            json_patch::merge(&mut edited["spec"], patch);
                            patch.to_string()
                        }
                        None => {
                            Vec::from_iter((0..=case % 3).map(|_| editor.edit(&mut edited["spec"], &schema)))
                                .join(" ")
                        }
                    };
                    // Cluster API waits seconds for a class that is missing, so a few such cases must do.
                    if case >= 10 && names_a_missing_class(&edited["spec"]["topology"]) {
                        continue;
                    }
                    // Only the stored version shows what an edit means, and a dry run returns the version that was sent.
                    let update = |side: &Side| {
                        side.patch(&edited, "dryRun=All")
                            .map(|object| if version == "v1beta2" { object } else { Value::Null })
                    };
                    compare(&mut report, &format!("update {what}"), &edits, sides.each_ref().map(update));

                    count += 1;
                    let new = paused(&edited, &format!("case-{count}"));
                    let create =
                        |side: &Side| side.create(&new, "").and_then(|_| side.read_as(&new, "v1beta2"));
                    accepted += usize::from(compare(
                        &mut report,
                        &format!("create {what}"),
                        &edits,
                        sides.each_ref().map(create),
                    ));
                }
                eprintln!("Both sides accepted {accepted} of {} new {what} objects.", cases(200));
                assert!(accepted * 10 > cases(200), "the random specs are seldom valid");
            }
        }
        report.assert_all_deliberate();
    });
}
