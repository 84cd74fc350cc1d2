//! Changes that reach the whole cluster: its version, kubeadm's settings, kube-proxy and CoreDNS.

use keelwright_api::annotations::{SKIP_COREDNS, SKIP_KUBE_PROXY};
use serde_json::{Value, json};

use super::*;
use crate::control_plane::observed::Addons;

const ONE_REPLACED: &str = "create m2, m2 joins, delete m1, m2 leads, m1 leaves etcd, m1 is gone";

fn with_addons(replicas: i32) -> Fixture {
    let pods = |name: &str, tag: &str| {
        format!(
            "spec: {{selector: {{}}, template: {{spec: {{containers: [{{name: {name}, image: 'a.test/{name}:{tag}'}}]}}}}}}"
        )
    };
    let mut fixture = Fixture::running(replicas);
    fixture.workload().addons = Addons {
        kube_proxy: Some(testing::object("kube-proxy", &pods("kube-proxy", "v1.34.3"))),
        coredns: Some(testing::object("coredns", &pods("coredns", "v1.11.3"))),
        corefile: Some(testing::object("coredns", "data: {Corefile: '. { errors }'}")),
    };
    fixture
}

fn images(fixture: &mut Fixture) -> [String; 2] {
    let addons = &fixture.workload().addons;
    [json!(addons.kube_proxy), json!(addons.coredns)].map(|object| {
        object["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().to_owned()
    })
}

fn settings_text(fixture: &mut Fixture) -> &mut String {
    let data = fixture.workload().kubeadm_config.as_mut().unwrap().data.as_mut().unwrap();
    data.get_mut("ClusterConfiguration").unwrap()
}

fn settings(fixture: &mut Fixture) -> Value {
    parse(settings_text(fixture))
}

#[test]
fn an_upgrade_prepares_the_cluster_then_replaces_each_machine_and_then_changes_kube_proxy() {
    let mut fixture = with_addons(3);
    fixture.control_plane.spec.version = "v1.35.0+vendor.1".into();
    let first = steps(&fixture.reconcile());
    assert_has(&first[0], "update ConfigMap ns/kubeadm-config");
    assert_has(&first[1], "create ClusterRoleBinding kubeadm:apiserver-kubelet-client");
    assert_has(&first[4], "create Machine");
    assert_eq!(settings(&mut fixture)["kubernetesVersion"], "v1.35.0+vendor.1");

    for _ in 0..100 {
        let has_old = fixture
            .observed
            .replicas
            .iter()
            .any(|old| old.machine.spec.version.as_deref() == Some("v1.34.3"));
        fixture.reconcile();
        assert!(!has_old || images(&mut fixture)[0] == "a.test/kube-proxy:v1.34.3");
        fixture.react();
    }
    let (story, waits) = fixture.settle();
    assert_eq!(
        (story.matches("create").count(), story.matches("is gone").count(), waits.as_str()),
        (3, 3, "")
    );
    assert_eq!(images(&mut fixture), ["a.test/kube-proxy:v1.35.0_vendor.1", "a.test/coredns:v1.11.3"]);
}

#[test]
fn the_spec_decides_kubeadms_settings_and_what_it_cannot_say_is_kept() {
    let mut fixture = Fixture::running(1);
    *settings_text(&mut fixture) = "
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
apiServer: {timeoutForControlPlane: 4m0s}
scheduler: {extraArgs: {v: '2'}}
dns: {disabled: true}
imageRepository: a.test
networking: {podSubnet: 10.0.0.0/16}"
        .into();
    fixture.control_plane.spec.kubeadm_config_spec.cluster_configuration =
        parse("{apiServer: {extraArgs: [{name: v, value: '3'}]}, certificateValidityPeriodDays: 2}");
    assert_eq!(fixture.settle(), (ONE_REPLACED.into(), String::new()));
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "apiServer": { "extraArgs": [{ "name": "v", "value": "3" }] },
        "certificateValidityPeriod": "48h0m0s",
        "dns": { "disabled": true },
        "featureGates": { "ControlPlaneKubeletLocalMode": true },
        "imageRepository": "a.test",
        "kubernetesVersion": "v1.34.3",
        "networking": { "podSubnet": "10.0.0.0/16" },
    });
    assert_eq!(settings(&mut fixture), expected);
    assert!(!fixture.workload().has_kubelet_access, "only an upgrade grants that");
}

#[test]
fn a_machine_that_joins_after_an_upgrade_was_taken_back_gets_the_old_version() {
    let mut fixture = Fixture::running(1);
    fixture.control_plane.spec.version = "v1.35.0".into();
    fixture.joins_fail = true;
    fixture.settle();
    fixture.control_plane.spec.version = "v1.34.3".into();
    fixture.wait(60);
    assert_eq!(fixture.settle().0, "delete m2, m2 is gone");
    fixture.control_plane.spec.replicas = Some(3);
    assert_eq!(fixture.settle().0, "create m3");
    assert_eq!(settings(&mut fixture)["kubernetesVersion"], "v1.34.3");
}

#[test]
fn nothing_joins_a_cluster_whose_settings_are_unusable() {
    let damages: [Edit<Fixture>; _] =
        [|fixture| *settings_text(fixture) = "[".into(), |fixture| fixture.workload().kubeadm_config = None];
    for damage in damages {
        let mut fixture = Fixture::running(1);
        damage(&mut fixture);
        fixture.control_plane.spec.version = "v1.35.0".into();
        assert_has(&fixture.stays(), "KubeadmConfigUnusable: ConfigMap kube-system/kubeadm-config");
    }
}

#[test]
fn two_quick_edits_do_not_skip_a_minor_release() {
    let mut fixture = with_addons(3);
    fixture.control_plane.spec.version = "v1.36.0".into();
    assert_has(
        &fixture.stays(),
        "runs v1.34.3, which is more than one minor release from spec.version (v1.36.0)",
    );
    assert!(fixture.conditions().is_false("RollingOut"));
    assert_eq!(images(&mut fixture)[0], "a.test/kube-proxy:v1.34.3");
}

#[test]
fn no_minor_release_is_begun_that_would_strand_a_worker() {
    for (worker, wanted, proceeds) in [
        ("v1.32.0", "v1.35.0", true),
        ("v1.31.0", "v1.35.0", false),
        ("v1.34.3", "v1.33.4", false),
        ("v1.30.0", "v1.34.4", true),
    ] {
        let mut fixture = Fixture::running(1);
        fixture.observed.others = vec![testing::worker("w")];
        fixture.observed.others[0].spec.version = Some(worker.into());
        fixture.control_plane.spec.version = wanted.into();
        let (story, waits) = fixture.settle();
        assert_eq!((story == ONE_REPLACED, waits.contains("Machine w,")), (proceeds, !proceeds), "{worker}");
    }
}

#[test]
fn the_hosts_of_a_pool_without_machines_are_not_stranded_either() {
    for (asked, running, proceeds) in
        [("v1.32.0", "v1.32.0", true), ("v1.32.0", "v1.31.0", false), ("v1.31.0", "v1.32.0", false)]
    {
        let mut fixture = Fixture::running(1);
        let pool = format!(
            "spec: {{clusterName: c, template: {{spec: {{version: {asked}, clusterName: c, bootstrap: {{}},
                infrastructureRef: {{apiGroup: vm.test, kind: Group, name: g}}}}}}}},
              status: {{versions: [{{version: {running}}}]}}"
        );
        fixture.observed.pools = vec![testing::object("p", &pool)];
        fixture.control_plane.spec.version = "v1.35.0".into();
        let (story, waits) = fixture.settle();
        assert_eq!(
            (story == ONE_REPLACED, waits.contains("MachinePool p,")),
            (proceeds, !proceeds),
            "{pool}"
        );
    }
}

#[test]
fn coredns_changes_in_place() {
    let mut fixture = with_addons(1);
    fixture.control_plane.spec.kubeadm_config_spec.cluster_configuration.dns =
        parse("{imageRepository: b.test, imageTag: v1.12.1}");
    assert_eq!(fixture.stays(), "");
    assert_eq!(images(&mut fixture), ["a.test/kube-proxy:v1.34.3", "b.test/coredns:v1.12.1"]);
    assert_eq!(settings(&mut fixture)["dns"]["imageTag"], "v1.12.1");
}

/// A control plane that asks for CoreDNS v1.12.1, where 1.6.7 runs with this Corefile.
fn with_old_coredns(corefile: &str) -> Fixture {
    let mut fixture = with_addons(1);
    let addons = &mut fixture.workload().addons;
    let pod = addons.coredns.as_mut().unwrap().spec.as_mut().unwrap().template.spec.as_mut().unwrap();
    pod.containers[0].image = Some("a.test/coredns:1.6.7".into());
    let data = json!({ "Corefile": corefile, "NodeHosts": "kept" });
    addons.corefile = Some(testing::object("coredns", &format!("data: {data}")));
    fixture.control_plane.spec.kubeadm_config_spec.cluster_configuration.dns = parse("imageTag: v1.12.1");
    fixture
}

#[test]
fn the_corefile_is_migrated_with_a_backup_before_the_image_changes() {
    let old = ". {\n kubernetes {\n  upstream\n }\n}\n";
    let mut fixture = with_old_coredns(old);
    let steps = steps(&fixture.plan()).join("\n");
    assert!(steps.rfind("ConfigMap").unwrap() < steps.find("Deployment").unwrap(), "{steps}");
    assert_eq!(fixture.stays(), "");
    assert_eq!(images(&mut fixture)[1], "a.test/coredns:v1.12.1");
    let expected =
        json!({ "Corefile": ". {\n kubernetes {\n }\n}\n", "Corefile-backup": old, "NodeHosts": "kept" });
    assert_eq!(json!(fixture.workload().addons.corefile)["data"], expected);
}

#[test]
fn a_corefile_that_cannot_be_migrated_keeps_coredns_as_it_is() {
    let mut fixture = with_old_coredns(". { health }");
    assert_has(&fixture.stays(), "CannotMigrateCorefile: CoreDNS is not changed to a.test/coredns:v1.12.1");
    assert_eq!(images(&mut fixture)[1], "a.test/coredns:1.6.7");
}

#[test]
fn each_skip_annotation_keeps_its_addon_as_it_is() {
    for (annotation, expected) in [
        (SKIP_KUBE_PROXY, ["a.test/kube-proxy:v1.34.3", "b.test/coredns:v1.11.3"]),
        (SKIP_COREDNS, ["b.test/kube-proxy:v1.34.3", "a.test/coredns:v1.11.3"]),
    ] {
        let mut fixture = with_addons(1);
        fixture.control_plane.set_annotation(annotation, "");
        fixture.control_plane.spec.kubeadm_config_spec.cluster_configuration.image_repository =
            Some("b.test".into());
        assert_eq!(fixture.settle().0, ONE_REPLACED);
        assert_eq!(images(&mut fixture), expected);
    }
}

#[test]
fn an_upgrade_with_external_etcd_keeps_its_endpoints_and_changes_no_member() {
    let mut fixture = Fixture::with_external_etcd(1);
    fixture.settle();
    fixture.control_plane.spec.version = "v1.35.0".into();
    assert_eq!(fixture.settle(), ("create m2, m2 joins, delete m1, m1 is gone".into(), String::new()));
    assert_eq!(settings(&mut fixture)["etcd"]["external"]["endpoints"], json!(["e"]));
}
