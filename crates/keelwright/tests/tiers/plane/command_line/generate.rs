//! `generate cluster`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use keelwright_harness::{Run, TestPlane};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

fn generate(plane: &TestPlane, flags: &str) -> Run {
    plane.keelwright(&format!("generate cluster {flags}")).env("XDG_CONFIG_HOME", plane.scratch(""))
}

fn spec_of(manifests: &str, kind: &str) -> Value {
    yaml::parse_all(manifests).unwrap().into_iter().find(|object| object["kind"] == kind).unwrap()["spec"]
        .take()
}

#[test]
fn a_flag_wins_over_its_variable_and_a_name_stays_text() {
    let plane = TestPlane::new();
    let flags = "007 -n fleet --kubernetes-version 1.33.4 --control-plane-machine-count 3";
    let command =
        generate(&plane, flags).env("CONTROL_PLANE_MACHINE_COUNT", "5").env("WORKER_MACHINE_COUNT", "2");
    let manifests = command.ok();
    let control_plane = spec_of(&manifests, "KubeadmControlPlane");
    assert_eq!([&control_plane["version"], &control_plane["replicas"]], [&json!("v1.33.4"), &json!(3)]);
    let workers = spec_of(&manifests, "MachineDeployment");
    assert_eq!([&workers["clusterName"], &workers["replicas"]], [&json!("007"), &json!(2)]);
    assert_eq!(spec_of(&manifests, "DevCluster"), json!({ "backend": { "docker": {} } }));
    assert!(
        yaml::parse_all(&manifests).unwrap().iter().all(|object| object["metadata"]["namespace"] == "fleet")
    );

    generate(&plane, "a").env("WORKER_MACHINE_COUNT", "few").fails_with(&["WORKER_MACHINE_COUNT must be"]);
    generate(&plane, "a --kubernetes-version new").fails_with(&["--kubernetes-version", "new"]);
    generate(&plane, "a -i vsphere").fails_with(&["--from"]);
    generate(&plane, "a -f ipv6").fails_with(&["no built-in flavor ipv6"]);
}

#[test]
fn openstacks_missing_variables_are_listed_together_and_its_flavor_has_no_load_balancer() {
    let plane = TestPlane::new();
    let variables = [
        "KUBERNETES_VERSION",
        "OPENSTACK_CLOUD",
        "OPENSTACK_DNS_NAMESERVERS",
        "OPENSTACK_EXTERNAL_NETWORK_ID",
        "OPENSTACK_FLAVOR",
        "OPENSTACK_IMAGE",
    ];
    generate(&plane, "a -i openstack").fails_with(&[&format!("no value for {}", variables.join(", "))]);
    let api_server = |flavor: &str| {
        let command = generate(&plane, &format!("a -i openstack {flavor}"));
        let manifests = variables.iter().fold(command, |command, name| command.env(name, "x")).ok();
        spec_of(&manifests, "OpenStackCluster")["apiServer"].take()
    };
    assert!(api_server("").is_object() && api_server("-f without-lb").is_null());
}

#[test]
fn a_provider_in_the_configuration_gives_its_newest_release_unless_one_is_named() {
    let plane = TestPlane::new();
    for version in ["v1.9.0", "v1.10.0", "v2.0.0-rc.1"] {
        let release = plane.scratch("infrastructure-tin").join(version);
        fs::create_dir_all(&release).unwrap();
        let template =
            format!("kind: Tin\nmetadata: {{name: '${{ CLUSTER_NAME }}'}}\nspec: {version} ${{TIN_SIZE}}");
        fs::write(release.join("cluster-template-big.yaml"), template).unwrap();
    }
    let url = format!("file://{}", plane.scratch("infrastructure-tin/latest/components.yaml").display());
    let providers = json!([{ "name": "tin", "type": "InfrastructureProvider", "url": url }]);
    fs::create_dir(plane.scratch("cluster-api")).unwrap();
    fs::write(plane.scratch("cluster-api/clusterctl.yaml"), format!("providers: {providers}\nTIN_SIZE: 8"))
        .unwrap();

    assert_eq!(spec_of(&generate(&plane, "a -i tin -f big").ok(), "Tin"), "v1.10.0 8");
    generate(&plane, "a -i tin").fails_with(&["v1.10.0/cluster-template.yaml"]);
    let file = plane.scratch("a.yaml");
    assert_eq!(generate(&plane, "a -i tin:v1.9.0 -f big --write-to").arg(&file).ok(), "");
    assert_eq!(spec_of(&fs::read_to_string(&file).unwrap(), "Tin"), "v1.9.0 8");
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
#[ignore = "long"]
fn the_simulated_template_makes_a_cluster_and_a_config_map_can_hold_another() {
    let plane = TestPlane::new();
    let manifests = generate(&plane, "east -i in-memory --worker-machine-count 1").ok();
    super::up(&plane, "", &manifests).ok();
    assert_eq!(super::names(&plane, "machines").len(), 2);

    let template = "--from-literal=template={kind: Tin, metadata: {}, spec: '${CLUSTER_NAME} ${NAMESPACE}'}";
    plane.kubectl("create configmap tin -n kube-public").arg(template).ok();
    let from = "west -n fleet --from-config-map tin";
    generate(&plane, from).fails_with(&["no ConfigMap default/tin"]);
    let manifests = generate(&plane, &format!("{from} --from-config-map-namespace kube-public")).ok();
    assert_eq!(spec_of(&manifests, "Tin"), "west fleet");
}
