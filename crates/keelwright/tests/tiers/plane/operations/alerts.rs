//! The example alert rules, as Prometheus evaluates them.

use std::fs;
use std::path::{Path, PathBuf};

use keelwright_harness::fleet::manifest;
use keelwright_harness::{Run, TestPlane, free_address, validator, wait_for};
use serde_json::{Value, json};

fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn program(name: &str) -> PathBuf {
    validator(name, name, &["--version"])
}

#[test]
#[ignore = "validators"]
fn each_alert_fires_for_its_fault_and_none_for_ordinary_work() {
    let promtool = program("promtool");
    Run::new(promtool, "test rules").arg(in_package("tests/tiers/plane/operations/alert-cases.yaml")).ok();
}

#[test]
#[ignore = "validators"]
fn prometheus_scrapes_the_controllers_and_notices_a_damaged_object_and_their_end() {
    let (prometheus, promtool) = (program("prometheus"), program("promtool"));
    let (plane, metrics, api) = (TestPlane::new(), free_address(), free_address());
    plane.keelwright("plane start --no-controllers").ok();
    let mut controllers = plane.controllers("scraped", &format!("--metrics-address {metrics}"));
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [in_package("../../examples/alerts.yaml")],
        "scrape_configs": [{ "job_name": "keelwright", "static_configs": [{ "targets": [metrics] }] }],
    });
    fs::write(plane.scratch("prometheus.yaml"), config.to_string()).unwrap();
    let server = Run::new(prometheus, &format!("--web.listen-address {api} --config.file"))
        .arg(plane.scratch("prometheus.yaml"))
        .arg("--storage.tsdb.path")
        .arg(plane.scratch("series"));
    let _server = plane.tether("prometheus", &server);

    // Pending ones too, since each takes minutes to fire.
    let alerts = || -> Option<Vec<Value>> {
        let mut query = Run::new(&promtool, &format!("query instant -o json http://{api}"))
            .arg("sum by (alertname, kind, reason) (ALERTS)");
        let samples: Vec<Value> = serde_json::from_slice(&query.output().stdout).ok()?;
        Some(samples.into_iter().map(|mut sample| sample["metric"].take()).collect())
    };
    plane.apply(&manifest("demo", 1));
    plane.kubectl("annotate --overwrite devcluster demo keelwright.io/notes={").ok();
    let damage =
        json!({ "alertname": "KeelwrightKeepsFailing", "kind": "DevCluster", "reason": "NotesUnreadable" });
    wait_for("an alert for the damage alone", || alerts() == Some(vec![damage.clone()]));

    controllers.terminate();
    let no_leader = json!({ "alertname": "KeelwrightHasNoLeader" });
    wait_for("an alert for the controllers' end", || alerts().is_some_and(|all| all.contains(&no_leader)));
}
