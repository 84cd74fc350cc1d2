//! Commands that need no management cluster.

use std::fs;

use keelwright_harness::{Run, TestPlane, shared};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

#[test]
fn bad_usage_exits_with_2_and_starts_nothing() {
    let plane = TestPlane::new();
    for arguments in [
        "",
        "upp",
        "up --timeout soon",
        "up -f a.yaml --kubernetes-version v1.33.4",
        "up --local --kubeconfig-context other",
        "backup --to a --local --kubeconfig b",
        "describe cluster",
        "describe cluster a -o xml",
        "get kubeconfig ../a",
        "rollout restart deployment/a",
    ] {
        assert_eq!(plane.keelwright(arguments).exits_with(2).0, "", "{arguments}");
    }
    assert!(!plane.home().exists());
}

#[test]
fn without_a_plane_commands_name_the_remedy_and_create_nothing() {
    let plane = TestPlane::new();
    let homeless =
        plane.keelwright("describe cluster a").env("KUBECONFIG", "").env("HOME", plane.scratch("nobody"));
    homeless.env("KUBERNETES_SERVICE_HOST", "").fails_with(&["not running", "keelwright up"]);
    plane.keelwright("plane kubeconfig").fails_with(&["keelwright plane start"]);
    let (status, _) = plane.keelwright("plane status -o json").exits_with(1);
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["running"], false);
    assert!(plane.keelwright("down").ok().contains("no local plane"));
    assert!(!plane.home().exists());
}

#[test]
fn a_broken_kubeconfig_is_named_but_not_quoted() {
    let plane = TestPlane::new();
    let path = plane.scratch("broken");
    fs::write(&path, "users:\n- name: a\n  user: {token: hunter2, token: [}\n").unwrap();
    let (_, stderr) = plane.keelwright("get kubeconfig a --kubeconfig").arg(&path).exits_with(1);
    assert!(
        stderr.contains("broken: it is not a valid kubeconfig") && !stderr.contains("hunter2"),
        "{stderr}"
    );
}

#[test]
fn a_reader_that_has_gone_away_is_no_failure() {
    let plane = TestPlane::new();
    for arguments in ["crds", "completion bash", "version -o json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = plane.keelwright(arguments);
        command.0.stdout(writer);
        assert_eq!(command.exits_with(0).1, "", "{arguments}");
    }
}

#[test]
#[ignore = "shared"]
fn the_crds_accept_whatever_the_reference_accepts() {
    let crds = TestPlane::new().keelwright("crds").ok();
    let documents = yaml::parse_all(&crds).unwrap();
    let names = Vec::from_iter(documents.iter().map(|crd| crd["metadata"]["name"].as_str().unwrap()));
    assert!(names.len() >= 12 && names.contains(&"machinehealthchecks.cluster.x-k8s.io"), "{names:?}");
    let tool = shared("tools/schema-diff");
    let (report, _) = Run::new(tool, "").stdin(&crds).exits_with(1);
    let differences =
        Vec::from_iter(report.lines().filter(|line| !line.ends_with("CRDs match the reference")));
    assert_eq!(differences, ["extensionconfigs.runtime.cluster.x-k8s.io missing"]);
}

#[test]
fn variables_come_from_the_environment_then_the_configuration_then_their_defaults() {
    let plane = TestPlane::new();
    fs::create_dir(plane.scratch("cluster-api")).unwrap();
    fs::write(plane.scratch("cluster-api/clusterctl.yaml"), "KW_A: file\nkw_b: 2\nproviders: []\n").unwrap();
    let template = "a: ${KW_A}\nb: ${KW_B:=0}\n---\nc: ${KW_C:=[x]}\nd: $${KW_A}\n";
    let generate = |flags: &str, template: &str| {
        let command =
            plane.keelwright(&format!("generate yaml {flags}")).env("XDG_CONFIG_HOME", plane.scratch(""));
        command.env("KW_A", "env").stdin(template)
    };
    let documents = yaml::parse_all(&generate("", template).ok()).unwrap();
    assert_eq!(documents, [json!({"a": "env", "b": 2}), json!({"c": ["x"], "d": "${KW_A}"})]);
    assert_eq!(generate("--list-variables", template).ok(), "Variables:\n  - KW_A\n  - KW_B\n  - KW_C\n");
    generate("", "").fails_with(&["no document in <stdin>"]);
    generate("--from -", "a: ${KW_Z} ${KW_A} ${KW_Y}").fails_with(&["no value for KW_Y, KW_Z"]);
}

#[test]
fn kubectl_reads_a_manifest_and_our_rewriting_of_it_alike() {
    let manifest = r#"
apiVersion: v1
kind: Any
metadata: {name: a}
bare: [0644, 0o17, 089, 0x1F, 1_000, 1e3, 1.50, 12:30, 2026-12-25, yes, Off, oN, ~, !!binary aGk=]
quoted: ["0644", "1e3", "yes", "y", "null", "", " a", "a: b", "a #b", "=", "<<", "é😀", "\u0085\u2028\e\r"]
blocks: ["a\n", "a\n\n", "a\n  b", "\ta\n", "a \nb", "a\n---\nb\n"]
base: &base {p: 1, q: 1}
merged: [{<<: *base, p: 2}, {p: 2, <<: *base}, {<<: [{p: 3}, *base]}]
"#;
    let plane = TestPlane::new();
    let read = |text: &str| plane.kubectl("label --local -f - -o json a=b").stdin(text).json();
    assert_eq!(read(&plane.keelwright("generate yaml").stdin(manifest).ok()), read(manifest));
}
