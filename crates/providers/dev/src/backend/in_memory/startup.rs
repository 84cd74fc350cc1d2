//! How long the parts of a simulated machine take to start.

use std::time::Duration;

use keelwright_api::dev::{InMemoryComponent, InMemoryMachine};
use keelwright_api::duration;
use keelwright_simulator::{Stage, digest};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("spec.backend.inMemory.{field}.provisioning.startupDuration: {cause}")]
    Duration { field: &'static str, cause: duration::InvalidDuration },
    #[error("spec.backend.inMemory.{field}.provisioning.startupJitter must be a fraction such as 0.2")]
    Jitter { field: &'static str },
}

/// The stages after `Created`, each with its time since then.
pub(super) fn schedule(
    spec: &InMemoryMachine,
    identity: &str,
    is_control_plane: bool,
) -> Result<Vec<(Stage, Duration)>, Error> {
    let after = |start: Duration, field: &'static str, component| {
        let draw = digest(&format!("{identity}/{field}")) as f64 / u64::MAX as f64;
        delay(field, component, draw).map(|delay| start.saturating_add(delay))
    };
    let vm = after(Duration::ZERO, "vm", &spec.vm)?;
    let node = after(vm, "node", &spec.node)?;
    let mut stages = vec![(Stage::Vm, vm), (Stage::Node, node)];
    if is_control_plane {
        // The kubelet starts both at once, but the API server is of no use before etcd.
        let etcd = after(node, "etcd", &spec.etcd)?;
        stages.extend([
            (Stage::Etcd, etcd),
            (Stage::ApiServer, after(node, "apiServer", &spec.api_server)?.max(etcd)),
        ]);
    }
    Ok(stages)
}

/// `draw` lies between 0 and 1.
fn delay(field: &'static str, component: &InMemoryComponent, draw: f64) -> Result<Duration, Error> {
    let Some(provisioning) = &component.provisioning else { return Ok(Duration::ZERO) };
    let least =
        duration::parse(&provisioning.startup_duration).map_err(|cause| Error::Duration { field, cause })?;
    let jitter = provisioning.startup_jitter.as_deref().filter(|jitter| !jitter.is_empty()).unwrap_or("0");
    let extra = jitter.parse::<f64>().ok().map(|share| least.as_secs_f64() * share * draw);
    let extra = extra.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok(least.saturating_add(extra.ok_or(Error::Jitter { field })?))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;

    fn seconds(spec: Value, identity: &str) -> Result<Vec<f64>, Error> {
        let stages = schedule(&serde_json::from_value(spec).unwrap(), identity, true)?;
        Ok(stages.into_iter().map(|(_, due)| due.as_secs_f64()).collect())
    }

    fn taking(duration: &str, jitter: &str) -> Value {
        json!({ "provisioning": { "startupDuration": duration, "startupJitter": jitter } })
    }

    #[test]
    fn etcd_and_the_api_server_start_side_by_side_after_the_node() {
        let spec = |api_server| {
            let [vm, node, etcd, api_server] =
                ["1s", "2s", "4s", api_server].map(|duration| taking(duration, ""));
            json!({ "vm": vm, "node": node, "etcd": etcd, "apiServer": api_server })
        };
        assert_eq!(seconds(spec("8s"), "a").unwrap(), [1.0, 3.0, 7.0, 11.0]);
        assert_eq!(seconds(spec("1s"), "a").unwrap(), [1.0, 3.0, 7.0, 7.0]);
        assert_eq!(seconds(json!({}), "a").unwrap(), [0.0; 4]);
    }

    #[test]
    fn jitter_follows_from_the_identity_and_fills_its_range() {
        let boot = |index: u32| {
            seconds(json!({ "vm": taking("10s", "0.5") }), &index.to_string()).unwrap()[0] as u32
        };
        assert_eq!(boot(7), boot(7));
        assert_eq!((0..100).map(boot).collect::<BTreeSet<_>>(), (10..15).collect());
    }

    #[test]
    fn a_time_that_cannot_be_counted_names_its_field() {
        let refusal = |part| seconds(json!({ "etcd": part }), "a").unwrap_err().to_string();
        assert!(
            refusal(taking("9999999h", ""))
                .starts_with("spec.backend.inMemory.etcd.provisioning.startupDuration")
        );
        assert!(refusal(taking("1s", &"9".repeat(40))).contains("startupJitter"));
    }
}
