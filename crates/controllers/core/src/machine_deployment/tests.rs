mod bounds;
mod preview;
mod remediation;
mod restore;
mod rollout;

use keelwright_api::cluster::MachineDeploymentStatus;
use serde_json::{Value, json};

use super::world::{NEW, World};

impl World {
    fn strategy(&mut self, strategy: &Value) {
        self.edit(&json!({ "spec": { "rollout": { "strategy": null } } }));
        self.edit(&json!({ "spec": { "rollout": { "strategy": strategy } } }));
    }

    fn upgrade(&mut self) {
        self.edit_machine_spec(&json!({ "version": NEW }));
        self.settle();
    }

    fn status(&self) -> &MachineDeploymentStatus {
        self.deployment.as_ref().unwrap().status.as_ref().unwrap()
    }

    /// The Machines created and deleted since the log was last cleared.
    fn turnover(&self) -> (usize, usize) {
        let count = |prefix| self.log.iter().filter(|step| step.starts_with(prefix)).count();
        (count("create Machine "), count("delete Machine "))
    }
}

fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let limits = json!({ "maxSurge": surge.into(), "maxUnavailable": unavailable.into() });
    json!({ "type": "RollingUpdate", "rollingUpdate": limits })
}

fn on_delete() -> Value {
    json!({ "type": "OnDelete" })
}

/// Running Machines, and a change of version that has been planned for as far as it goes without them.
fn mid_rollout(replicas: usize, strategy: &Value) -> World {
    let mut world = World::with_deployment(replicas).running();
    world.strategy(strategy);
    world.upgrade();
    world
}
