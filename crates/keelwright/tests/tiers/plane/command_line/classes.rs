//! `up` with a class whose Clusters are not in the input.

use keelwright_harness::TestPlane;

use super::{example, names, up};

#[test]
#[ignore = "slow"]
fn up_waits_for_the_clusters_of_a_class_and_fails_if_it_broke_them() {
    let plane = TestPlane::new();
    let both = example("class-in-memory.yaml")
        .replace("replicas: 3", "replicas: 1")
        .replace("eventTTL", "dbPassword");
    let (class, cluster) = both.rsplit_once("---\n").unwrap();
    let paused = cluster.replace("name: demo", "name: asleep").replace("spec:\n", "spec:\n  paused: true\n");
    up(&plane, "", &both).ok();
    plane.apply(&paused);
    let workers = || names(&plane, "machines -l cluster.x-k8s.io/deployment-name");
    let first = workers();

    // A patch puts this variable into an argument with an innocent name.
    let with_secret = format!("{cluster}    variables: [{{name: dbPassword, value: 86753090h}}]\n");
    let text = plane.keelwright("plan -f -").stdin(&with_secret).ok();
    assert!(text.contains("extraArgs[event-ttl].value: (hidden)") && !text.contains("86753090"), "{text}");

    // Repeating the command changes nothing, and must not report success either.
    let narrower = class.replace("maximum: 250", "maximum: 100").replace("default: 110", "default: 100");
    for _ in 0..2 {
        up(&plane, "", &narrower)
            .fails_with(&["Cluster default/demo (InvalidVariables)", "must be at most 100"]);
    }

    // The Cluster still has the blocker when the correction arrives.
    let (stdout, stderr) = up(&plane, "", class).exits_with(0);
    assert!(stdout.starts_with("Cluster demo (simulated) is available."), "{stdout}");
    assert!(stderr.contains("Not waiting for cluster default/asleep"), "{stderr}");
    assert_eq!(workers(), first);

    let template = class.split("---\n").find(|document| document.contains("format: cloud-config")).unwrap();
    up(&plane, "", &template.replace("format: cloud-config", "ntp: {enabled: true}")).ok();
    let second = workers();
    assert!(second.len() == 1 && second != first, "{first:?} became {second:?}");

    // Without a controller the Cluster looks settled for ever.
    plane.keelwright("plane start --no-controllers").ok();
    let unseen = up(&plane, "--timeout 2s --kubeconfig", template).arg(plane.kubeconfig());
    unseen.fails_with(&["timed out", "No controller has applied the class to default/demo"]);
}
