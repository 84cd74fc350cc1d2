mod reference;

use keelwright_api::cluster::Cluster;
use keelwright_manifest::yaml;
use serde_json::json;

use super::*;

const CLASS: &str = "
infrastructure: {templateRef: {apiVersion: x/v2, kind: ClusterTemplate, name: a}}
controlPlane:
  templateRef: {apiVersion: x/v2, kind: PlaneTemplate, name: a}
  machineInfrastructure: {templateRef: {apiVersion: x/v2, kind: MachineTemplate, name: a}}
workers:
  machineDeployments:
    - &workers
      class: small-linux
      bootstrap: {templateRef: {apiVersion: x/v2, kind: BootTemplate, name: a}}
      infrastructure: {templateRef: {apiVersion: x/v2, kind: MachineTemplate, name: a}}
    - {<<: *workers, class: large-linux}
variables:
  - &variable {name: dns, required: false, schema: {openAPIV3Schema: {x-kubernetes-preserve-unknown-fields: true}}}
  - {<<: *variable, name: size}
  - {<<: *variable, name: unset}
";

const CLUSTER: &str = "
metadata:
  name: prod
  namespace: team
  uid: u1
  annotations: {owner: us, keelwright.io/notes: x, kubectl.kubernetes.io/last-applied-configuration: x}
spec:
  clusterNetwork: {pods: {cidrBlocks: [10.0.0.0/16]}}
  topology:
    classRef: {name: standard}
    version: v1.34.0
    variables: [{name: dns, value: {servers: [{address: a}, {address: b}]}}, {name: size, value: 1000000}]
    controlPlane: {replicas: 3, variables: {overrides: [{name: size, value: 8}]}}
    workers:
      machineDeployments:
        - {name: small, class: small-linux, variables: {overrides: [{name: dns, value: {search: c}}]}}
        - {name: large, class: large-linux, replicas: 2}
";

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
}

/// Those of the cluster, the control plane and each MachineDeployment.
fn scopes(cluster: &Cluster) -> Vec<PatchContext> {
    let topology = cluster.spec.topology.as_ref().unwrap();
    let (labels, annotations) = (&[("tier".into(), "gold".into())].into(), &Default::default());
    let (infrastructure_template, bootstrap_template) = (Some("machines"), Some("boot"));
    let part = GroupBuiltins {
        name: "part",
        version: "v1.33.4+k1",
        labels,
        annotations,
        infrastructure_template,
        bootstrap_template,
    };
    let whole = PatchContext::cluster(cluster, topology);
    let mut scopes = vec![whole.control_plane(&topology.control_plane, &part)];
    scopes.extend(topology.workers.machine_deployments.iter().map(|it| whole.machine_deployment(it, &part)));
    scopes.extend(topology.workers.machine_pools.iter().map(|it| whole.machine_pool(it, &part)));
    scopes.insert(0, whole);
    scopes
}

fn prepare(patches: &str) -> Result<Patches, String> {
    Patches::prepare(&parse(&format!("{CLASS}patches: [{patches}]"))).map_err(|refusal| refusal.to_string())
}

fn definition(kind: &str, resources: &str, operations: &str) -> String {
    format!(
        "definitions: [{{selector: {{apiVersion: x/v2, kind: {kind}, matchResources: {{{resources}}}}}, jsonPatches: [{operations}]}}]"
    )
}

/// A patch for every machine template.
fn patch(fields: &str, operations: &str) -> String {
    let everywhere = "controlPlane: true, machineDeploymentClass: {names: ['*']}";
    format!("{{{fields}, {}}}", definition("MachineTemplate", everywhere, operations))
}

/// The `spec` of a machine template after patching, in each scope.
fn specs(patches: &str) -> Vec<Result<Value, String>> {
    let patches = prepare(patches).unwrap();
    let patched = |patch_context: &PatchContext| {
        let mut template =
            json!({ "apiVersion": "x/v2", "kind": "MachineTemplate", "spec": { "list": [1] } });
        patches
            .apply(patch_context, &mut template)
            .map(|_| template["spec"].take())
            .map_err(|error| error.to_string())
    };
    scopes(&parse(CLUSTER)).iter().map(patched).collect()
}

fn for_control_plane(operations: &str) -> Result<Value, String> {
    specs(&patch("name: p", operations)).remove(1)
}

/// What a value's source gives in each scope.
fn values(source: &str) -> Value {
    let specs = specs(&patch("name: p", &format!("{{op: add, path: /spec/it, valueFrom: {{{source}}}}}")));
    specs.into_iter().map(|spec| spec.map_or(json!("fails"), |spec| spec["it"].clone())).collect()
}

#[test]
fn operations_apply_in_order() {
    let operations = "{op: add, path: /spec/list/0, value: 0}, {op: add, path: /spec/list/-, value: 2}, \
        {op: add, path: /spec/a, value: {x: 1, z: 1}}, {op: replace, path: /spec/a/x, value: 2}, \
        {op: remove, path: /spec/a/z}, {op: add, path: /spec/a/b~1c~0d~e, value: 3}";
    let later = patch("name: second", "{op: add, path: /spec/a/x, value: 4}");
    let spec = specs(&format!("{}, {later}", patch("name: first", operations))).remove(1);
    assert_eq!(spec, Ok(json!({ "list": [0, 1, 2], "a": { "x": 4, "b/c~d~e": 3 } })));
}

#[test]
fn a_selector_picks_by_kind_version_and_place() {
    let mark = "{op: add, path: /spec/marked, value: true}";
    for (resources, expected) in [
        ("controlPlane: true", [false, true, false, false]),
        ("controlPlane: false, machineDeploymentClass: {names: [large-linux]}", [false, false, false, true]),
        ("machineDeploymentClass: {names: ['small*']}", [false, false, true, false]),
        ("machineDeploymentClass: {names: ['*-linux']}", [false, false, true, true]),
    ] {
        let specs = specs(&format!("{{name: p, {}}}", definition("MachineTemplate", resources, mark)));
        assert_eq!(
            specs.into_iter().map(|it| it.unwrap()["marked"] == true).collect::<Vec<_>>(),
            expected,
            "{resources}"
        );
    }
    let patches = prepare(&patch("name: p", mark)).unwrap();
    for (api_version, kind) in [("x/v1", "MachineTemplate"), ("x/v2", "PlaneTemplate")] {
        let mut template = json!({ "apiVersion": api_version, "kind": kind, "spec": {} });
        patches.apply(&scopes(&parse(CLUSTER))[1], &mut template).unwrap();
        assert_eq!(template["spec"], json!({}));
    }
}

#[test]
fn a_selector_that_matches_nothing_is_refused_by_name() {
    let selecting = |kind, resources| {
        format!("{{name: image, {}}}", definition(kind, resources, "{op: remove, path: /spec/a}"))
    };
    let outdated = selecting("ClusterTemplate", "infrastructureCluster: true").replace("x/v2", "x/v1");
    assert_eq!(
        prepare(&outdated).err().unwrap(),
        "spec.patches[0].definitions[0].selector.matchResources.infrastructureCluster: patch \"image\": \
         the selector for x/v1 ClusterTemplate matches nothing: the class has x/v2 ClusterTemplate there"
    );
    for (kind, resources, expected) in [
        (
            "BootTemplate",
            "controlPlane: true",
            "the class has x/v2 MachineTemplate and x/v2 PlaneTemplate there",
        ),
        ("PlaneTemplate", "controlPlane: true, infrastructureCluster: true", "infrastructureCluster: patch"),
        (
            "BootTemplate",
            "machineDeploymentClass: {names: [small-linux, 'gpu*']}",
            "names[1]: patch \"image\": the selector matches nothing",
        ),
        ("BootTemplate", "machinePoolClass: {names: ['*']}", "machinePoolClass.names[0]"),
        ("BootTemplate", "machineDeploymentClass: {names: ['s*x']}", "may have one *"),
        ("BootTemplate", "machineDeploymentClass: {names: ['*l*']}", "may have one *"),
        ("PlaneTemplate", "controlPlane: false", "turns on nothing"),
    ] {
        let refusal = prepare(&selecting(kind, resources)).err().unwrap();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn malformed_patches_are_refused_with_their_field() {
    let with = |operation| patch("name: p", &format!("{{{operation}}}"));
    let sound = "{op: remove, path: /spec/a}";
    for (patches, field, cause) in [
        (with("op: add, path: /metadata/name, value: 1"), "path", "must start with /spec/"),
        (with("op: add, path: /special, value: 1"), "path", "must start with /spec/"),
        (with("op: add, path: /spec/list/1, value: 1"), "path", "a list can only"),
        (with("op: add, path: /spec/list/-1, value: 1"), "path", "a list can only"),
        (with("op: remove, path: /spec/list/0/a"), "path", "a list can only"),
        (with("op: add, path: /spec/a"), "value", "needs exactly one"),
        (with("op: add, path: /spec/a, value: 1, valueFrom: {variable: dns}"), "value", "needs exactly one"),
        (
            with("op: add, path: /spec/a, valueFrom: {variable: dns, template: a}"),
            "valueFrom",
            "needs exactly one",
        ),
        (
            with("op: add, path: /spec/a, valueFrom: {variable: other.a}"),
            "variable",
            "the class defines no variable \"other\"",
        ),
        (
            with("op: add, path: /spec/a, valueFrom: {variable: 'dns[x]'}"),
            "variable",
            "\"dns[x]\" is not a path",
        ),
        (with("op: add, path: /spec/a, valueFrom: {variable: .}"), "variable", "\".\" is not a path"),
        (
            with("op: add, path: /spec/a, valueFrom: {variable: builtin.cluster.nome}"),
            "variable",
            "there is no builtin",
        ),
        (
            with("op: add, path: /spec/a, valueFrom: {template: '{{ if 1 }}'}"),
            "template",
            "line 1: the if on line 1 has no",
        ),
        (
            patch("name: p, enabledIf: '{{ now }}'", sound),
            "enabledIf",
            "line 1: the function now is not allowed",
        ),
        ("{name: p}".into(), "definitions", "must not be empty"),
        (
            "{name: p, external: {generatePatchesExtension: e}}".into(),
            "external",
            "runtime extensions are not supported",
        ),
    ] {
        let refusal = prepare(&patches).err().unwrap();
        assert!(refusal.contains(&format!(".{field}: patch \"p\": {cause}")), "{refusal}");
    }
    assert!(prepare(&patch("name: inline", sound)).err().unwrap().contains("reserved"));
    let twice = prepare(&format!("{0}, {0}", patch("name: p", sound))).err().unwrap();
    assert_eq!(twice, "spec.patches[1].name: the patch \"p\" is defined twice");
}

#[test]
fn an_override_replaces_a_variable_whole_for_its_part_alone() {
    assert_eq!(values("variable: size"), json!([null, 8, 1000000, 1000000]));
    assert_eq!(values("variable: 'dns.servers[1].address'"), json!([null, "b", "fails", "b"]));
    assert_eq!(values("variable: builtin.machineDeployment.replicas"), json!([null, "fails", "fails", 2]));
}

#[test]
fn a_templates_output_is_read_as_yaml() {
    for (template, expected) in [
        ("{{ .size }}", json!(1000000)),
        ("\"{{ .size }} {{ int .size }}\"", json!("1e+06 1000000")),
        ("{mode: 0644, on: yes}", json!({ "mode": 420, "true": true })),
        ("{{ toJson .dns.servers }}", json!([{ "address": "a" }, { "address": "b" }])),
        ("node:{{ .builtin.machineDeployment.version | replace \"+\" \"_\" }}", json!("node:v1.33.4_k1")),
        ("{{ .unset }}", json!("<no value>")),
        ("{{ if .unset }}a{{ end }}", json!(null)),
    ] {
        assert_eq!(values(&format!("template: '{template}'"))[3], expected, "{template}");
    }
}

#[test]
fn a_patch_is_enabled_by_true_alone_and_for_each_target() {
    for (condition, expected) in [
        ("{{ eq .size 8.0 }}", [false, true, false, false]),
        (" {{ if .dns.search }}true{{ end }} ", [false, false, true, false]),
        ("{{ .size }}", [false; 4]),
        ("{{ .unset }}", [false; 4]),
        ("\"true\"", [false; 4]),
    ] {
        let specs =
            specs(&patch(&format!("name: p, enabledIf: '{condition}'"), "{op: remove, path: /spec/list}"));
        assert_eq!(
            specs.into_iter().map(|it| it.unwrap() == json!({})).collect::<Vec<_>>(),
            expected,
            "{condition}"
        );
    }
    let failing =
        specs(&patch("name: p, enabledIf: '{{ fail \"asked\" }}'", "{op: remove, path: /spec/list}"));
    assert!(failing[0].is_ok(), "a patch is not asked about a template that it does not select");
    assert!(failing[1].clone().unwrap_err().ends_with("at enabledIf: line 1: fail: asked"));
}

#[test]
fn builtin_variables_hold_what_is_set_and_no_bookkeeping() {
    let builtins: Vec<_> =
        scopes(&parse(CLUSTER)).into_iter().map(|mut it| it.variables["builtin"].take()).collect();
    let cluster: Value = parse(
        "{name: prod, namespace: team, uid: u1, metadata: {annotations: {owner: us}}, network: {pods: [10.0.0.0/16]},
          topology: {version: v1.34.0, class: standard, classNamespace: team, classRef: {name: standard, namespace: team}}}",
    );
    let part = "name: part, version: v1.33.4+k1, metadata: {labels: {tier: gold}}";
    let control_plane: Value = parse(&format!(
        "{{{part}, replicas: 3, machineTemplate: {{infrastructureRef: {{name: machines}}}}}}"
    ));
    let workers: Value = parse(&format!(
        "{{{part}, class: small-linux, topologyName: small, bootstrap: {{configRef: {{name: boot}}}}, infrastructureRef: {{name: machines}}}}"
    ));
    assert_eq!(builtins[0], json!({ "cluster": cluster }));
    assert_eq!(builtins[1], json!({ "cluster": cluster, "controlPlane": control_plane }));
    assert_eq!(builtins[2], json!({ "cluster": cluster, "machineDeployment": workers }));

    fn assert_admitted(path: &str, value: &Value) {
        match value.as_object() {
            Some(fields) if !context::is_builtin(path) || !path.contains("metadata") => {
                fields.iter().for_each(|(name, it)| assert_admitted(&format!("{path}.{name}"), it))
            }
            _ => assert!(context::is_builtin(path), "{path}"),
        }
    }
    builtins.iter().for_each(|builtin| assert_admitted("builtin", builtin));
}

#[test]
fn a_failure_names_the_patch_the_target_and_the_cause() {
    assert_eq!(
        for_control_plane("{op: add, path: /spec/a, value: {}}, {op: add, path: /spec/a/b/c, value: 1}")
            .unwrap_err(),
        "the patch \"p\" fails for the MachineTemplate of the control plane, at definitions[0].jsonPatches[1]: \
         cannot add /spec/a/b/c: the template has no /spec/a/b"
    );
    for (operation, expected) in [
        ("op: replace, path: /spec/a, value: 1", "cannot replace /spec/a: the template has no /spec/a"),
        ("op: remove, path: /spec/a", "cannot remove /spec/a: the template has no /spec/a"),
        ("op: add, path: /spec/list/a, value: 1", "is of another type"),
        ("op: add, path: /spec/a, valueFrom: {variable: unset}", "the variable unset is not set"),
        ("op: add, path: /spec/a, valueFrom: {template: 'a: [b'}", "the template's output is not YAML: line"),
        (
            "op: add, path: /spec/a, valueFrom: {template: '{{ range 999999 }}{{ end }}'}",
            "more than 200000 steps",
        ),
    ] {
        let error = for_control_plane(&format!("{{{operation}}}")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn what_patches_add_to_a_template_is_limited() {
    let mut cluster: Cluster = parse(CLUSTER);
    cluster.spec.topology.as_mut().unwrap().variables[0].value = "x".repeat(1 << 20).into();
    let copies = ["{op: add, path: /spec/-, valueFrom: {variable: dns}}"; 100].join(", ");
    let mut template = json!({ "apiVersion": "x/v2", "kind": "MachineTemplate", "spec": [] });
    let error =
        prepare(&patch("name: p", &copies)).unwrap().apply(&scopes(&cluster)[1], &mut template).unwrap_err();
    assert!(error.to_string().contains("jsonPatches[3]: the patches add more than 250000 values"), "{error}");
}

#[test]
fn a_refused_field_is_traced_to_the_patches_that_changed_it() {
    let add = |path: &str| format!("{{op: add, path: /spec/template/spec/{path}, value: []}}");
    let patches = [
        patch("name: disks", &[add("size"), add("disks"), add("disks/-")].join(", ")),
        patch("name: off_now, enabledIf: 'false'", &add("size")),
    ];
    let patches = prepare(&patches.join(", ")).unwrap();
    let mut template =
        json!({ "apiVersion": "x/v2", "kind": "MachineTemplate", "spec": { "template": { "spec": {} } } });
    let applied = patches.apply(&scopes(&parse(CLUSTER))[1], &mut template).unwrap();
    for (refusal, operations) in [
        ("failed to create typed patch object (a/b): .spec.template.spec.size: expected string", &[0][..]),
        ("is invalid: [spec.disks[0].name: Required value, spec.other: Invalid value]", &[1, 2]),
        ("is invalid: spec.sizes: Required value", &[]),
        ("is invalid: spec: Invalid value: replicas must be odd", &[]),
        ("is invalid: spec.template.spec: Invalid value: is too odd", &[]),
    ] {
        let expected =
            operations.iter().map(|index| format!("\"disks\" at definitions[0].jsonPatches[{index}]"));
        assert_eq!(patches.blame(&applied, refusal), expected.collect::<Vec<_>>(), "{refusal}");
    }
}
