use super::{names, select};
use crate::graph::Graph;
use crate::plan::pausing;
use crate::plan::selection::for_backup;
use crate::testing::{catalog, objects};

/// What moves, what is shared, and what is listed as left behind.
#[track_caller]
fn outcomes(text: &str, cluster: Option<&str>) -> [String; 3] {
    let selection = select(text, cluster);
    assert_eq!(selection.obstacles, [""; 0]);
    [
        names(selection.moving().map(|vertex| &vertex.id)),
        names(&selection.to_copy.shared),
        names(selection.left_behind.iter().map(|left| &left.object)),
    ]
}

#[test]
fn a_namespace_takes_what_clusterctl_would_and_what_its_clusters_refer_to() {
    let fleet = "
        Cluster a
        Machine machine <Cluster/a
        KubeadmConfig config <Machine/machine {spec: {files: [{contentFrom: {secret: {name: file, key: k}}}]}}
        Secret file
        Secret a-ca
        Secret a-apiserver-etcd-client
        Secret member {metadata: {labels: {cluster.x-k8s.io/cluster-name: a}}}
        ConfigMap labelled {metadata: {labels: {clusterctl.cluster.x-k8s.io/move: ''}}}
        Secret below-labelled <ConfigMap/labelled
        Host host
        Secret below-host <Host/host
        ClusterResourceSet set {spec: {resources: [{kind: ConfigMap, name: addon}]}}
        ConfigMap addon
        Secret a-notes
        Secret unrelated
        Template spare
        Provider inventory
        Cluster other/elsewhere";
    let moved =
        "a a-apiserver-etcd-client a-ca addon below-host config file host labelled machine member set";
    assert_eq!(outcomes(fleet, None), [moved, "", "a-notes below-labelled spare"]);
}

const TWO_OF_A_CLASS: &str = "
    ClusterClass class {spec: {infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1, kind: Template, name: stock}}}}
    Template stock {spec: {identityRef: {name: cloud}}}
    Secret cloud
    Cluster a {spec: {topology: {classRef: {name: class}}}}
    Cluster b {spec: {topology: {classRef: {name: class}}}}
    Template of-a <Cluster/a {spec: {secretName: private}}
    Secret private
    Template of-b <Cluster/b
    Template of-both <Cluster/a <Cluster/b
    Template borrowed <Cluster/a
    Machine borrower <Cluster/b {spec: {ref: {kind: Template, name: borrowed}}}
    ClusterResourceSet set
    ClusterResourceSetBinding binding-a <ClusterResourceSet/set {spec: {clusterName: a}}
    ClusterResourceSetBinding binding-b <ClusterResourceSet/set {spec: {clusterName: b}}
    MachineDrainRule rule";

#[test]
fn one_cluster_shares_what_others_need_and_takes_the_rest() {
    let shared = "borrowed class cloud of-both set stock";
    assert_eq!(outcomes(TWO_OF_A_CLASS, Some("a")), ["a binding-a of-a private", shared, "rule"]);
    assert_eq!(names(&select(TWO_OF_A_CLASS, Some("a")).orphaned), "borrowed of-both");
}

#[test]
fn a_class_stays_if_it_is_in_another_namespace_or_serves_one() {
    let fleet = "
        Cluster a {spec: {topology: {classRef: {name: far, namespace: library}}}}
        ClusterClass library/far
        Template library/far-template <ClusterClass/far
        ClusterClass library/unused
        ClusterClass lent
        Template lent-template <ClusterClass/lent
        Cluster other/b {spec: {topology: {classRef: {name: lent, namespace: ns}}}}
        ClusterClass own";
    assert_eq!(outcomes(fleet, None), ["a own", "far far-template lent lent-template", ""]);
}

#[test]
fn only_a_cluster_scoped_object_takes_a_secret_from_another_namespace() {
    let fleet = "
        Cluster a {spec: {secretRef: {name: foreign, namespace: provider}}}
        Secret provider/foreign
        Identity /identity {spec: {secretRef: {name: password, namespace: provider}}}
        Secret provider/password";
    assert_eq!(outcomes(fleet, None), ["a", "identity password", ""]);
}

#[test]
fn one_cluster_takes_only_its_own_hosts() {
    let fleet = "
        Cluster a
        Machine machine <Cluster/a
        Host used {spec: {consumerRef: {kind: Machine, name: machine, namespace: ns}}}
        Host free";
    assert_eq!(outcomes(fleet, Some("a")), ["a machine used", "", ""]);
}

const GLOBAL: &str = "{apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: global}";

#[test]
fn a_pool_moves_with_all_its_claims_and_a_global_one_leaves_the_source_too() {
    let fleet = format!(
        "Cluster a
         IPPool local
         IPClaim first <Cluster/a {{spec: {{pool: {{name: local}}}}}}
         GlobalInClusterIPPool /global
         IPAddressClaim second {{spec: {{clusterName: a, poolRef: {GLOBAL}}}}}
         IPAddress address <IPAddressClaim/second <GlobalInClusterIPPool/global
         GlobalInClusterIPPool /idle
         Cluster other/b"
    );
    assert_eq!(outcomes(&fleet, None), ["a address first global local second", "", "idle"]);
    assert_eq!(outcomes(&fleet, Some("a")), ["a address first global local second", "", ""]);
}

#[test]
fn a_pool_that_also_serves_what_stays_is_refused_with_the_reason() {
    let local = "Cluster a\nCluster b\nIPPool local\nIPClaim mine <Cluster/a {spec: {pool: {name: local}}}";
    let global = format!(
        "Cluster a\nGlobalInClusterIPPool /global\nIPAddressClaim mine <Cluster/a {{spec: {{poolRef: {GLOBAL}}}}}"
    );
    for (fleet, cluster, reason) in [
        (
            format!("{local}\nIPClaim c <Cluster/b {{spec: {{pool: {{name: local}}}}}}"),
            Some("a"),
            "IPPool ns/local also serves Cluster ns/b",
        ),
        (
            format!("{local}\nIPClaim c {{spec: {{pool: {{name: local}}}}}}"),
            Some("a"),
            "IPPool ns/local also serves IPClaim ns/c",
        ),
        (
            format!("{local}\nTemplate t <Cluster/b {{spec: {{from: [{{kind: IPPool, name: local}}]}}}}"),
            Some("a"),
            "also serves Cluster ns/b",
        ),
        (local.replace("IPPool local", "IPPool local <Cluster/b"), Some("a"), "also serves Cluster ns/b"),
        (
            format!("{global}\nIPAddressClaim other/c {{spec: {{poolRef: {GLOBAL}}}}}"),
            None,
            "global also serves IPAddressClaim other/c",
        ),
    ] {
        let obstacles = select(&fleet, cluster).obstacles;
        assert!(matches!(&obstacles[..], [only] if only.contains(reason)), "{fleet}\n{obstacles:?}");
    }
}

#[test]
fn a_dependent_of_another_kind_is_kept_from_the_collector_unless_the_cluster_needs_it() {
    let fleet = "Cluster a\nCertificate web <Cluster/a";
    assert_eq!(outcomes(fleet, None), ["a", "", "web"]);
    assert_eq!(names(&select(fleet, None).orphaned), "web");

    let needy = fleet.replace("Cluster a", "Cluster a {spec: {ref: {kind: Certificate, name: web}}}");
    assert!(select(&needy, None).obstacles[0].contains("needs Certificate ns/web, whose kind is not moved"));
}

#[test]
fn owners_clusters_classes_and_pools_come_first_and_a_cycle_is_no_obstacle() {
    let graph = Graph::new(objects(
        "ClusterClass class
         Cluster a {spec: {topology: {classRef: {name: class}}}}
         IPPool pool {spec: {clusterName: a}}
         IPClaim claim {spec: {pool: {name: pool}}}
         Secret x <Secret/y
         Secret y <Secret/x",
    ));
    let waves = graph.ids_in_waves(&graph.positions().collect());
    assert_eq!(waves.iter().map(names).collect::<Vec<_>>(), ["class", "a", "pool", "claim", "x", "y"]);
}

#[test]
fn a_backup_has_every_custom_object_and_no_unrelated_secret() {
    let graph = Graph::new(objects(
        "Cluster a {spec: {topology: {classRef: {name: class, namespace: library}}}}
         Secret a-ca
         Secret unrelated
         Template spare {spec: {secretName: password}}
         Secret password
         ClusterClass library/class
         Cluster other/b",
    ));
    let saved = |namespace| {
        names(for_backup(&graph, &catalog(), namespace).iter().map(|position| &graph[*position].id))
    };
    assert_eq!(saved(None), "a a-ca b class password spare");
    assert_eq!(saved(Some("ns")), "a a-ca class password spare");
}

#[test]
fn copying_waits_for_paused_at_the_current_generation_and_for_nothing_else() {
    let paused = |generation| {
        format!(
            "status: {{conditions: [{{type: Paused, status: 'True', observedGeneration: {generation}}}]}}"
        )
    };
    let deleted = |finalizer| {
        format!("{{metadata: {{deletionTimestamp: '2026-01-01T00:00:00Z', finalizers: [{finalizer}]}}}}")
    };
    for (member, blocker) in [
        (format!("Machine m <Cluster/a {{metadata: {{generation: 2}}, {}}}", paused(2)), None),
        (
            format!("Machine m <Cluster/a {{metadata: {{generation: 3}}, {}}}", paused(2)),
            Some("Machine ns/m"),
        ),
        ("Machine m <Cluster/a".into(), Some("Machine ns/m")),
        ("Template t <Cluster/a".into(), None),
        (
            "Template t <Cluster/a {status: {conditions: [{type: Paused, status: 'False'}]}}".into(),
            Some("Template ns/t"),
        ),
        (
            "Secret s <Cluster/a {metadata: {annotations: {clusterctl.cluster.x-k8s.io/block-move: ''}}}"
                .into(),
            Some("block-move"),
        ),
        (format!("Machine m <Cluster/a {}", deleted("machine.cluster.x-k8s.io")), Some("Machine ns/m")),
        (format!("Machine m <Cluster/a {}", deleted("example.test/mine")), None),
        (format!("Machine m <Cluster/a {}", deleted("orphan")), Some("garbage collector")),
    ] {
        let fleet = format!("Cluster a {{metadata: {{generation: 1}}, {}}}\n{member}", paused(1));
        let blockers = pausing::blockers(&select(&fleet, None));
        assert_eq!(blockers.len(), usize::from(blocker.is_some()), "{member}: {blockers:?}");
        assert!(blocker.is_none_or(|text| blockers[0].contains(text)), "{member}: {blockers:?}");
    }
}

#[test]
fn one_cluster_takes_no_credential_that_only_others_use() {
    let labelled = "{metadata: {labels: {clusterctl.cluster.x-k8s.io/move: ''}}}";
    let fleet = format!(
        "Cluster a\nSecret any {labelled}\nSecret of-b {labelled}\nCluster b {{spec: {{secretName: of-b}}}}"
    );
    assert_eq!(outcomes(&fleet, Some("a")), ["a", "any", ""]);
}

#[test]
fn the_report_of_a_pause_that_has_ended_does_not_count_for_the_next() {
    let machine = "Machine m <Cluster/a {status: {conditions: [{type: Paused, status: 'True'}]}}";
    let outdated =
        |spec| pausing::outdated_reports(&select(&format!("Cluster a {{spec: {spec}}}\n{machine}"), None));
    assert_eq!(outdated("{}"), ["Machine ns/m still reports a pause that has ended"]);
    assert_eq!(outdated("{paused: true}"), [""; 0]);
}
