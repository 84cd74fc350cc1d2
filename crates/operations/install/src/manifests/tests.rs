use std::sync::LazyLock;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::json;

use super::*;

/// Shared, because generating the CRDs is slow without optimisation.
pub(crate) static SAMPLE: LazyLock<Vec<Object>> = LazyLock::new(|| installation(None).manifests());

fn installation(docker_socket: Option<DockerSocket>) -> Installation {
    Installation {
        image: "images.example/keelwright:1".into(),
        docker_socket,
        groups: vec![],
        guards: vec![],
        left_out: LeftOut::default(),
        shard: Shard::default(),
        flags: vec![],
    }
}

fn one<K: Kind>(objects: &[Object]) -> &Object {
    objects.iter().find(|object| object.resource.is::<K>()).unwrap()
}

/// Whether the pods may do this to any object of the resource, in any namespace.
fn may(verb: &str, group: &str, resource: &str) -> bool {
    let has =
        |list: &Option<Vec<String>>, item: &str| list.iter().flatten().any(|has| has == item || has == "*");
    let rules: Vec<PolicyRule> = one::<ClusterRole>(&SAMPLE).field("/rules").unwrap();
    rules.iter().any(|rule| {
        rule.resource_names.is_none()
            && has(&rule.api_groups, group)
            && has(&rule.resources, resource)
            && has(&Some(rule.verbs.clone()), verb)
    })
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_pods_run_only_on_the_platform_of_the_image() {
    let deployment = one::<k8s_openapi::api::apps::v1::Deployment>(&SAMPLE);
    let expected = json!({ "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" });
    assert_eq!(deployment.field("/spec/template/spec/nodeSelector"), Some(expected));
}

#[test]
fn the_pods_may_manage_the_other_providers_kinds_of_the_contracts() {
    for verb in ["get", "list", "watch", "create", "patch", "delete"] {
        assert!(may(verb, "infrastructure.cluster.x-k8s.io", "metalmachines"), "{verb}");
    }
}

#[test]
fn the_pods_may_not_widen_their_own_rights_or_run_anything() {
    for (verb, group, resource) in [
        ("patch", "apiextensions.k8s.io", "customresourcedefinitions"),
        ("patch", "admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
        ("create", "rbac.authorization.k8s.io", "clusterrolebindings"),
        ("create", "", "pods"),
        ("patch", "apps", "deployments"),
        ("update", "coordination.k8s.io", "leases"),
        ("delete", "", "namespaces"),
        ("delete", "addons.cluster.x-k8s.io", "helmchartproxies"),
    ] {
        assert!(!may(verb, group, resource), "{verb} {resource}");
    }
}

#[test]
fn no_field_that_another_writer_fills_in_is_claimed() {
    let objects = &*SAMPLE;
    for configuration in objects.iter().filter(|object| is_webhook_configuration(object)) {
        for hook in configuration.body["webhooks"].as_array().unwrap() {
            assert_eq!(hook["clientConfig"].as_object().unwrap().keys().collect::<Vec<_>>(), ["service"]);
        }
    }
    let aggregated = objects.iter().find(|object| object.body["aggregationRule"].is_object()).unwrap();
    assert_eq!(aggregated.body.get("rules"), None);
    assert!(objects.iter().all(|object| object.body.get("status").is_none()));
}

#[test]
fn every_installed_kind_is_one_that_is_removed_again() {
    for object in SAMPLE.iter().filter(|object| !object.resource.is::<Namespace>()) {
        assert!(kinds().contains(&object.resource), "{object:?}");
    }
}

#[test]
fn the_docker_socket_comes_only_on_request_and_with_its_group() {
    let describe = |objects: &[Object]| {
        let pod = &one::<Deployment>(objects).body["spec"]["template"]["spec"];
        assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
        json!([
            one::<Namespace>(objects).label("pod-security.kubernetes.io/enforce"),
            pod["volumes"][0]["hostPath"]["path"],
            pod["containers"][0]["volumeMounts"][0]["mountPath"],
            pod["securityContext"]["supplementalGroups"],
        ])
    };
    assert_eq!(describe(&SAMPLE), json!(["restricted", null, null, null]));
    assert_eq!(
        describe(&installation(Some(DockerSocket { path: "/s", group: 7 })).manifests()),
        json!(["privileged", "/s", "/s", [7]])
    );
}

#[test]
fn a_provider_that_is_left_out_has_no_crd_or_webhook_and_the_pods_are_told() {
    let (left_out, flags) = (LeftOut::groups(&["openstack"]), vec!["--without=openstack".into()]);
    let objects = Installation { left_out, flags, ..installation(None) }.manifests();
    let naming = |objects: &[Object]| {
        let naming = objects.iter().filter(|object| json!(object).to_string().contains("openstackclusters"));
        naming.map(|object| object.resource.kind.to_string()).collect::<std::collections::BTreeSet<_>>()
    };
    assert!(naming(&SAMPLE).contains("ValidatingWebhookConfiguration"));
    assert_eq!(naming(&objects), [].into());
    assert_eq!(
        one::<Deployment>(&objects).body["spec"]["template"]["spec"]["containers"][0]["args"][3],
        "--without=openstack"
    );
}
