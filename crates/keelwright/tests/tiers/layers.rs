//! The rules for imports between crates. A crate's folder under `crates` is its layer.

use std::collections::BTreeMap;
use std::path::Path;

use keelwright_harness::Run;
use serde_json::Value;

/// From the bottom up. `testing` is above all, so that nothing that ships can import it.
const LAYERS: [&[&str]; 7] = [
    &["support"],
    &["model"],
    &["runtime"],
    &["controllers", "providers"],
    &["operations"],
    &["keelwright"],
    &["testing"],
];

fn may_import(importer: &str, imported: &str) -> bool {
    let height = |layer| LAYERS.iter().position(|names| names.contains(&layer)).expect("a known layer");
    let are_peers = LAYERS[3].contains(&importer) && LAYERS[3].contains(&imported);
    height(imported) <= height(importer) && !are_peers
}

fn layer_of(folder: &Path) -> &str {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    folder.strip_prefix(crates).unwrap().iter().next().unwrap().to_str().unwrap()
}

/// The dependencies of each crate that are not only for its tests, by the crate's folder.
fn dependencies() -> BTreeMap<String, Vec<Value>> {
    let metadata = Run::new(env!("CARGO"), "metadata --no-deps --offline --format-version 1 --manifest-path");
    let metadata = metadata.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).ok();
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let of_package = |package: &Value| {
        let all = package["dependencies"].as_array().unwrap().iter();
        let shipped = all.filter(|dependency| dependency["kind"] != "dev").cloned().collect();
        (package["manifest_path"].as_str().unwrap().to_owned(), shipped)
    };
    metadata["packages"].as_array().unwrap().iter().map(of_package).collect()
}

#[test]
fn the_rules_refuse_imports_from_above_and_between_controllers_and_providers() {
    for (importer, imported) in [
        ("model", "runtime"),
        ("controllers", "controllers"),
        ("providers", "controllers"),
        ("keelwright", "testing"),
    ] {
        assert!(!may_import(importer, imported), "{importer} imports {imported}");
    }
}

#[test]
fn every_crate_imports_only_what_its_layer_may() {
    let mut checked = 0;
    for (manifest, dependencies) in dependencies() {
        for folder in dependencies.iter().filter_map(|dependency| dependency["path"].as_str()) {
            assert!(
                may_import(layer_of(manifest.as_ref()), layer_of(folder.as_ref())),
                "{manifest} imports {folder}"
            );
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn nothing_that_ships_has_a_feature_for_tests() {
    for (manifest, dependencies) in dependencies() {
        let mut features =
            dependencies.iter().flat_map(|dependency| dependency["features"].as_array().unwrap());
        let has_one = features.any(|feature| feature.as_str().unwrap().contains("test"));
        assert!(!has_one || layer_of(manifest.as_ref()) == "testing", "{manifest}");
    }
}
