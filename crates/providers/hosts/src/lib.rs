//! Infrastructure on machines that exist already, reached over SSH.
//!
//! A Host is one machine of the inventory. A HostMachine [claims](claim) one, and runs [steps](step) on it, each
//! detached from the connection and recorded on the host. Planners therefore decide by the host's own [`Report`], and
//! a lost connection or a restart repeats nothing. The scripts that run on hosts are in `../scripts`.

mod action;
pub mod checks;
pub mod claim;
mod cluster;
mod host;
mod inventory;
pub mod login;
mod machine;
pub mod reasons;
mod remote;
mod report;
mod software;
pub mod ssh;
pub mod step;

use std::sync::Arc;

use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_engine::{ClusterTemplate, Engine, Provider};

pub use self::action::{Action, Change};
pub use self::machine::provider_id;
pub use self::remote::{AddressUse, Remote};
pub use self::report::{Owner, Report};
pub use self::software::{Artifact, Release, SourceError};

pub const PROVIDER: Provider = Provider {
    name: "hosts",
    help: "Host, HostCluster and HostMachine",
    register: |engine| register_on(engine, Arc::new(ssh::OverSsh::default())),
    reasons: reasons::ALL,
    templates: &[
        ClusterTemplate {
            infrastructure: "hosts",
            flavor: None,
            text: || template(r#"virtualIP: "${CONTROL_PLANE_VIRTUAL_IP}""#),
        },
        ClusterTemplate {
            infrastructure: "hosts",
            flavor: Some("load-balancer"),
            text: || {
                template(
                    r#"controlPlaneEndpoint: {host: "${CONTROL_PLANE_ENDPOINT_HOST}", port: ${CONTROL_PLANE_ENDPOINT_PORT:=6443}}"#,
                )
            },
        },
    ],
};

fn template(endpoint: &str) -> String {
    let text = include_str!("cluster-template.yaml");
    text.replace("THE_ENDPOINT", endpoint).replace("DEFAULT_VERSION", DEFAULT_KUBERNETES_VERSION)
}

/// Adds the controllers, with another way to the hosts than SSH for a simulation.
pub fn register_on(engine: &mut Engine, remote: Arc<dyn Remote>) {
    engine.register(host::HostController(remote.clone()));
    engine.register(cluster::ClusterController);
    engine.register(machine::MachineController(remote));
}
