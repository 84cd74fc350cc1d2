use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelwright_api::annotations;
use keelwright_client::Part;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::{Value, json};

use crate::connection::{self, Connection};
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replace every machine, as the rollout strategy allows
    Restart(Args),
    /// Stop replacing machines
    Pause(Args),
    /// Go on replacing machines
    Resume(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// machinedeployment/NAME or kubeadmcontrolplane/NAME, for short md/NAME or kcp/NAME
    #[arg(value_name = "KIND/NAME", required = true, value_parser = target)]
    targets: Vec<(Resource, String)>,
    #[command(flatten)]
    connection: Connection,
}

const MACHINE_DEPLOYMENT: &str = "MachineDeployment";

fn target(text: &str) -> Result<(Resource, String), &'static str> {
    const EXPECTED: &str = "expected machinedeployment/NAME or kubeadmcontrolplane/NAME";
    let (kind, name) = text.split_once('/').ok_or(EXPECTED)?;
    // kubectl prints kinds with their group.
    let resource = match kind.to_lowercase().split('.').next().unwrap_or_default().trim_end_matches('s') {
        "machinedeployment" | "md" => Resource::of::<keelwright_api::cluster::MachineDeployment>(),
        "kubeadmcontrolplane" | "kcp" => Resource::of::<keelwright_api::control_plane::KubeadmControlPlane>(),
        _ => return Err(EXPECTED),
    };
    Ok((resource, connection::name(name)?))
}

pub(crate) async fn run(command: Command) -> Result<()> {
    let (args, action, done): (_, fn(&Object, Timestamp) -> Result<Value>, _) = match command {
        Command::Restart(args) => (args, restart, "restarted"),
        Command::Pause(args) => (args, |object, _| set_paused(object, true), "paused"),
        Command::Resume(args) => (args, |object, _| set_paused(object, false), "resumed"),
    };
    let management = args.connection.connect().await?;
    // Every target is checked before any is changed.
    let mut patches = Vec::new();
    for (resource, name) in &args.targets {
        let object = management.require(resource, &management.key(name)).await?;
        let patch = action(&object, Timestamp::now()).with_context(|| format!("{}/{name}", resource.kind))?;
        patches.push((resource, object.key(), patch));
    }
    for (resource, key, patch) in patches {
        let patched = management.server.patch(resource, &key, Part::Main, &patch).await;
        patched.with_context(|| format!("cannot change {}/{}", resource.kind, key.name))?;
        output::print(format_args!("{}/{} {done}", resource.kind, key.name))?;
    }
    Ok(())
}

/// A MachineDeployment has a field that pauses its rollouts. A control plane can only be paused whole.
fn is_paused(object: &Object) -> bool {
    match &*object.resource.kind {
        MACHINE_DEPLOYMENT => object.field("/spec/paused") == Some(true),
        _ => object.annotation(annotations::PAUSED).is_some(),
    }
}

fn set_paused(object: &Object, paused: bool) -> Result<Value> {
    if is_paused(object) == paused {
        bail!(if paused { "it is paused already" } else { "it is not paused" });
    }
    Ok(match &*object.resource.kind {
        MACHINE_DEPLOYMENT => json!({"spec": {"paused": paused}}),
        _ => json!({"metadata": {"annotations": {annotations::PAUSED: paused.then_some("true")}}}),
    })
}

fn restart(object: &Object, now: Timestamp) -> Result<Value> {
    if is_paused(object) {
        bail!("it is paused; run `keelwright rollout resume` first");
    }
    if let Some(planned) = object.field::<Timestamp>("/spec/rollout/after").filter(|planned| *planned > now) {
        bail!("a restart is planned for {planned}; remove spec.rollout.after first");
    }
    Ok(json!({"spec": {"rollout": {"after": format!("{now:.0}")}}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(target_text: &str, json: Value) -> Object {
        Object::from_json(target(target_text).unwrap().0, json).unwrap()
    }

    #[test]
    fn a_target_is_spelled_as_in_kubectl() {
        for text in ["md/a", "MachineDeployments/a", "machinedeployment.cluster.x-k8s.io/a"] {
            assert_eq!(target(text).unwrap().0.kind, MACHINE_DEPLOYMENT, "{text}");
        }
        for text in ["a", "machine/a", "md/", "md/a/b"] {
            assert!(target(text).is_err(), "{text}");
        }
    }

    #[test]
    fn resuming_a_control_plane_removes_the_annotation() {
        let paused = object("kcp/a", json!({"metadata": {"annotations": {annotations::PAUSED: ""}}}));
        assert!(set_paused(&paused, true).is_err());
        assert_eq!(
            set_paused(&paused, false).unwrap(),
            json!({"metadata": {"annotations": {annotations::PAUSED: null}}})
        );
    }

    #[test]
    fn a_restart_overrides_neither_a_pause_nor_a_planned_restart() {
        let now = "2030-01-01T00:00:00.5Z".parse().unwrap();
        let attempt = |spec| restart(&object("md/a", json!({"spec": spec})), now).map_err(|e| e.to_string());
        assert!(attempt(json!({"paused": true})).unwrap_err().contains("rollout resume"));
        assert!(
            attempt(json!({"rollout": {"after": "2031-01-01T00:00:00Z"}})).unwrap_err().contains("planned")
        );
        let patch = attempt(json!({"rollout": {"after": "2029-01-01T00:00:00Z"}})).unwrap();
        assert_eq!(patch["spec"]["rollout"]["after"], "2030-01-01T00:00:00Z");
    }
}
