//! `plan -f` gives the verdict and the reason that `up -f` would.

use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_harness::TestPlane;

use super::{example, small_cluster, up, without_docker};

/// Both fail, both say each of `reasons`, and neither shows the secret.
#[track_caller]
fn assert_agree(plane: &TestPlane, manifest: &str, reasons: &[&str]) {
    let (foreseen, _) = without_docker(plane, "plan -f -").stdin(manifest).exits_with(1);
    let (_, stderr) = up(plane, "--timeout 2m", manifest).exits_with(1);
    let (_, error) = stderr.split_once("error: ").unwrap();
    assert!(!error.contains("timed out"), "{error}");
    for said in [foreseen.as_str(), error] {
        assert!(reasons.iter().all(|reason| said.contains(reason)), "expected {reasons:?} in:\n{said}");
    }
    assert!(!foreseen.contains("hunter2") && !stderr.contains("hunter2"), "{foreseen}\n{stderr}");
}

#[test]
#[ignore = "slow"]
fn what_up_refuses_plan_refuses_for_the_same_reason() {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    let too_old = |name: &str| example(name).replace(DEFAULT_KUBERNETES_VERSION, "v1.20.0");
    let unavailable = "version: Kubernetes v1.20.0 is not available";
    let (class, cluster) =
        too_old("class-docker.yaml").rsplit_once("---\n").map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    plane.apply(&class);
    let edited = |old, new| small_cluster().replacen(old, new, 1);
    for (manifest, reason) in [
        (edited("replicas: 1", "replicas: 2"), "spec: replicas must be odd"),
        (edited("replicas: 1", "replcas: 1"), "spec.replcas: unknown field"),
        (edited("format: cloud-config", "format: hunter2"), "spec.template.spec.format: "),
        (
            edited("      clusterName: in-memory", "      clusterName: another"),
            "spec.template.spec.clusterName: ",
        ),
        (
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: [hunter2]}}".into(),
            "data.a: expected a string",
        ),
        (too_old("docker.yaml"), unavailable),
        (too_old("class-docker.yaml"), unavailable),
        (cluster, unavailable),
    ] {
        assert_agree(&plane, &manifest, &[reason]);
    }
}

#[test]
#[ignore = "slow"]
fn both_print_the_warnings_of_admission_and_none_that_the_input_itself_mends() {
    let plane = TestPlane::start();
    let example = example("class-in-memory.yaml").replace("replicas: 3", "replicas: 1");
    let misspelt =
        example.replacen("maximum: 250", "maximum: 250\n          not: {maximun: 5, enum: [7]}", 1);
    let (_, foreseen) = without_docker(&plane, "plan -f -").stdin(&misspelt).exits_with(0);
    let (_, applied) = up(&plane, "--timeout 2m", &misspelt).exits_with(0);
    for said in [foreseen, applied] {
        let warnings = Vec::from_iter(said.lines().filter(|line| line.starts_with("warning: ")));
        let [warning] = warnings[..] else { panic!("expected one warning in:\n{said}") };
        assert!(warning.contains("ClusterClass") && warning.contains("maximun"), "{warning}");
    }
}

#[test]
#[ignore = "slow"]
fn a_class_that_cannot_be_applied_fails_both_and_the_field_and_the_patch_are_named() {
    const PATCH: &str = r#"the patch "max-pods""#;
    const OPERATION: &str = "definitions[0].jsonPatches[0]";
    let plane = TestPlane::start();
    let example = example("class-in-memory.yaml").replace("replicas: 3", "replicas: 1");
    let cases: [(&str, &str, &[&str]); 7] = [
        ("replicas: 1", "replicas: 2", &["spec: Invalid value: replicas must be odd"]),
        (
            "spec/joinConfiguration",
            "spec/a/b",
            &["the template has no /spec/template/spec/a", PATCH, OPERATION],
        ),
        (
            "spec/joinConfiguration",
            "spec/join",
            &["spec.template.spec.join: field not declared", PATCH, OPERATION],
        ),
        (
            r#""{{ .maxPods }}""#,
            "{{ .maxPods }}",
            &["kubeletExtraArgs", ".value: expected string", PATCH, OPERATION],
        ),
        (
            "nodeRegistration:\n",
            "nodeRegistration:\n                    imagePullPolicy: hunter2\n",
            &["nodeRegistration.imagePullPolicy: Unsupported value: supported values: ", PATCH, OPERATION],
        ),
        (
            r#"enabledIf: "{{ if .eventTTL }}true{{ end }}""#,
            "enabledIf: \"{{ upper .maxPods }}\"",
            &[r#"the patch "event-ttl""#, "at enabledIf"],
        ),
        (
            "DevClusterTemplate\n      name: simulated",
            "DevClusterTemplate\n      name: absent",
            &["absent of ClusterClass"],
        ),
    ];
    for (index, (old, new, reasons)) in cases.into_iter().enumerate() {
        let manifest =
            example.replacen(old, new, 1).replace("name: simulated", &format!("name: class-{index}"));
        assert_agree(&plane, &manifest.replace("name: demo", &format!("name: demo-{index}")), reasons);
    }
}
