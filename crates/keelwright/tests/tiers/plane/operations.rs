//! What an operator sees of the controllers, and what they live through.

mod alerts;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use keelwright_harness::fleet::{available, items, manifest};
use keelwright_harness::{TestPlane, free_address, wait_for};
use serde_json::{Value, json};

const ALERTS: &str = include_str!("../../../../../examples/alerts.yaml");

fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nhost: controllers\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    answer
}

fn events(plane: &TestPlane, reason: &str) -> Vec<Value> {
    items(plane, &format!("events --field-selector reason={reason}"))
}

#[test]
#[ignore = "slow"]
fn controllers_report_on_their_work_and_outlast_an_outage_and_a_damaged_object() {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    let address = free_address();
    let mut controllers =
        plane.controllers("watched", &format!("--metrics-address {address} --log-format json"));
    plane.apply(&manifest("demo", 1));
    wait_for("the cluster", || available(&plane) == 1 && events(&plane, "MachineCreated").len() == 2);
    get(address, "/healthz");

    let worker = plane.kubectl("get machines -l !cluster.x-k8s.io/control-plane -o name").ok();
    let notes = plane.get(&worker)["metadata"]["annotations"]["keelwright.io/notes"].take();
    let set_notes = |notes: &str| {
        plane
            .kubectl(&format!("annotate --overwrite {worker}"))
            .arg(format!("keelwright.io/notes={notes}"))
            .ok()
    };
    set_notes("{");
    let damaged = r#"keelwright_waiting_objects{kind="Machine",reason="NotesUnreadable"}"#;
    wait_for("the damage to be reported", || events(&plane, "NotesUnreadable").len() == 1);
    let metrics = get(address, "/metrics");
    assert!(metrics.contains(&format!("{damaged} 1\n")), "{metrics}");
    for rest in ALERTS.split("keelwright_").skip(1) {
        let name = rest.split(['{', '[']).next().unwrap();
        assert!(metrics.contains(&format!("\nkeelwright_{name}{{")), "an alert rests on keelwright_{name}");
    }

    // The plane's own process serves only webhooks, and must leave clusterctl's list of providers to ours.
    plane.crash("controllers");
    assert_eq!(items(&plane, "providers -n keelwright-system").len(), 7);

    // No watch outlives its server, and the new one cannot resume them all.
    plane.crash("kube-apiserver");
    wait_for("the webhooks", || plane.kubectl("scale machinedeployments --all --replicas 2").succeeds());
    wait_for("another worker", || events(&plane, "MachineCreated").len() == 3);
    set_notes(notes.as_str().unwrap());
    wait_for("the repair to be seen", || get(address, "/metrics").contains(&format!("{damaged} 0\n")));
    assert_eq!(events(&plane, "NotesUnreadable").len(), 1);
    plane
        .kubectl("wait machinedeployments --all --for jsonpath={.status.availableReplicas}=2 --timeout 3m")
        .ok();

    controllers.terminate();
    assert!(controllers.exit_status().success());
    assert_eq!(plane.kubectl("get leases -n keelwright-system -o jsonpath={..holderIdentity}").ok(), "");
    let log = std::fs::read_to_string(plane.home().join("logs/watched.log")).unwrap();
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    assert!(
        lines
            .iter()
            .any(|line| line["level"] == "INFO" && line["message"] == "running the fleet controllers")
    );

    the_doctor_finds_what_is_wrong_and_writes_nothing(&plane);
}

fn the_doctor_finds_what_is_wrong_and_writes_nothing(plane: &TestPlane) {
    assert_eq!(plane.keelwright("doctor --watch 0s").ok(), "Nothing is wrong.\n");
    for name in ["a", "b"] {
        let spec = json!({ "addresses": ["192.0.2.8/30"], "prefix": 24 });
        plane.apply(&json!({ "apiVersion": "ipam.cluster.x-k8s.io/v1alpha2", "kind": "InClusterIPPool", "metadata": { "name": name }, "spec": spec }).to_string());
    }
    let authority = keelwright_pki::Authority::generate(
        "short",
        keelwright_pki::KeyAlgorithm::EcdsaP256,
        std::time::Duration::from_hours(1),
    );
    let patch = json!({ "stringData": { "tls.crt": authority.unwrap().key_pair().certificate } });
    plane.kubectl("patch secret demo-proxy --type merge -p").arg(patch.to_string()).ok();

    let writes = plane.writes();
    let (report, _) = plane.keelwright("doctor --watch 0s -o json").exits_with(1);
    let findings = serde_json::from_str::<Value>(&report).unwrap()["findings"].take();
    let found =
        Vec::from_iter(findings.as_array().unwrap().iter().map(|one| [&one["check"], &one["subject"]]));
    assert_eq!(
        found,
        [
            ["expiring-certificate", "Secret default/demo-proxy"],
            ["overlapping-pools", "InClusterIPPool default/a"]
        ]
    );
    plane.keelwright("doctor --watch 0s --skip overlapping-pools,expiring-certificate").ok();
    assert_eq!(plane.writes(), writes);
}
