mod examples;
mod random;

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use serde_json::json;

use self::random::Dice;
use super::*;

struct Described {
    older: &'static OlderVersion,
    schema: Value,
    stored_schema: Value,
}

impl Described {
    /// The schema that a conversion this way starts from.
    fn source(&self, direction: Direction) -> &Value {
        if direction == Direction::Up { &self.schema } else { &self.stored_schema }
    }
}

static ALL: std::sync::LazyLock<Vec<Described>> = std::sync::LazyLock::new(|| {
    let mut all = Vec::new();
    for crd in keelwright_api::each_crd() {
        for history in kinds::History::all_of(&crd) {
            let older =
                OlderVersion::find(&format!("{}/{}", history.group, history.version), &history.kind).unwrap();
            let stored_schema = schema::of(&crd.spec.versions[0]);
            let schema = history.older_schema(stored_schema.clone());
            all.push(Described { older, schema, stored_schema });
        }
    }
    all
});

fn named(mut body: Value, api_version: &str, kind: &str) -> Value {
    let metadata = json!({ "name": "a", "namespace": "ns", "annotations": { "theirs": "kept" } });
    json_patch::merge(&mut body, &json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }));
    body
}

fn body(mut object: Value) -> Value {
    object.as_object_mut().unwrap().retain(|name, _| name == "spec" || name == "status");
    object
}

fn to(api_version: &str, object: &Value) -> Value {
    convert(object.clone(), api_version, &|_, kind| kind.starts_with('a').then(|| "v7".into())).unwrap()
}

#[test]
fn every_kind_comes_back_from_every_version_as_it_was() {
    assert_eq!(ALL.len(), kinds::all().len(), "a kind with a history has no CRD");
    let seeds = if std::env::var_os("KEELWRIGHT_LONG").is_some() { 2000 } else { 40 };
    for described @ Described { older, .. } in &*ALL {
        for direction in [Direction::Up, Direction::Down] {
            let ((from, _), (via, via_shape)) = (older.target(direction.reversed()), older.target(direction));
            for seed in 0..seeds {
                let case = format!("{} from {from}, seed {seed}", older.history.kind);
                let original = named(
                    body(Dice::sparse(seed).roll(described.source(direction))),
                    from,
                    &older.history.kind,
                );
                let converted = to(via, &original);
                assert!(via_shape.fits(&body(converted.clone())), "{case}: {converted}");
                let back = to(from, &converted);
                assert_eq!(conversion_data::difference(&back, &original), None, "{case}: {converted}");
            }
        }
    }
}

/// A round trip would also succeed if a field travelled only in the annotation, where no controller sees it.
#[test]
fn only_these_fields_have_no_counterpart() {
    fn gone(name: &str, was: &Value, is: &Value, found: &mut BTreeSet<String>) {
        match was {
            _ if is.is_null() => drop(found.insert(name.to_owned())),
            Value::Object(fields) => fields.iter().for_each(|(name, was)| gone(name, was, &is[name], found)),
            Value::Array(items) => gone(name, &items[0], &is[0], found),
            _ => {}
        }
    }
    let lost = |direction: Direction| {
        let mut found = BTreeSet::new();
        for described @ Described { older, .. } in &*ALL {
            let original = body(Dice::full().roll(described.source(direction)));
            let convert_body =
                |body, way| older.convert(body, way, &mut Context::new("ns", &|_, _| None)).unwrap();
            gone(
                "",
                &original,
                &convert_body(convert_body(original.clone(), direction), direction.reversed()),
                &mut found,
            );
        }
        found.into_iter().collect::<Vec<_>>().join(" ")
    };
    // A flavor gives way to its ID and a layout to a diskLayout, and a pool's bounds become one of its addresses.
    let only_older = "apiVersion clusterName definitionFrom end failureMessage failureReason fieldPath flavor kind \
                      kubernetesVersion layout namespace networking progressDeadlineSeconds resourceVersion \
                      revisionHistoryLimit rolloutAfter severity start subnet uid useExperimentalRetryJoin";
    assert_eq!(lost(Direction::Up), only_older);
    let only_stored = "addressReuseGracePeriodSeconds allocateReservedIPAddresses clusterName conditions \
                       discoverySeconds etcdAPICallSeconds excludedAddresses failureDomain filter \
                       kubeletHealthCheckSeconds kubernetesAPICallSeconds layout metadata minReadySeconds \
                       observedGeneration status tlsBootstrapSeconds";
    assert_eq!(lost(Direction::Down), only_stored);
}

#[test]
#[ignore = "shared"]
fn the_schemas_of_all_versions_accept_what_the_reference_accepts() {
    let tool = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/tools/schema-diff");
    assert!(tool.exists(), "this test needs {}", tool.display());
    let mut crds = crds(Default::default()).collect::<Vec<_>>();
    // These kinds are ours alone, and have no reference.
    crds.retain(|crd| crd.spec.group != "keelwright.io" && !crd.spec.names.kind.starts_with("Host"));
    let mut input = tempfile::tempfile().unwrap();
    crds.iter().for_each(|crd| writeln!(input, "---\n{}", json!(crd)).unwrap());
    input.rewind().unwrap();
    let output = Command::new(tool).stdin(input).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let missing = [
        "extensionconfigs.runtime.cluster.x-k8s.io missing",
        "providers.clusterctl.cluster.x-k8s.io missing",
    ];
    let total = format!("{} of {} CRDs match the reference", crds.len(), crds.len() + missing.len());
    assert_eq!(report.lines().collect::<Vec<_>>(), [&missing[..], &[&total]].concat());
}
