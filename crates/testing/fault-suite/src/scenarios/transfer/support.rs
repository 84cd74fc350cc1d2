//! For tests that start and stop management clusters, and run commands, in an order of their own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use keelwright_engine::{Clock, Engine};
use keelwright_provider_dev::in_memory::World;
use keelwright_transfer::{Backup, Report, Restore, Session};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Lab;

/// Gives `test` an empty management cluster, on a simulated clock.
pub(super) fn simulate(test: impl AsyncFnOnce(Lab) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let clock = Clock::simulated(jiff::Timestamp::now());
        test(Lab::new("first", World::detached(clock), clock)?).await
    })
}

/// The controllers run until the result is dropped.
#[must_use]
pub(super) fn start(lab: &Lab) -> JoinSet<()> {
    let mut engine = Engine::with(Arc::new(lab.server.clone()), Arc::new(lab.world.clone()), lab.clock);
    keelwright_core::register(&mut engine);
    keelwright_topology::register(&mut engine);
    keelwright_kubeadm::register(&mut engine);
    keelwright_provider_dev::register_with(&mut engine, lab.world.clone());
    JoinSet::from_iter([engine.run()])
}

/// Returns once nothing has been written for three minutes, to these management clusters or to a workload cluster.
pub(super) async fn settle(labs: &[&Lab]) -> Result<()> {
    let versions = || {
        let workloads = labs
            .iter()
            .flat_map(|lab| lab.world.simulations())
            .map(|simulation| simulation.cluster.api().version());
        Vec::from_iter(labs.iter().map(|lab| lab.server.version()).chain(workloads))
    };
    for _ in 0..20 {
        let before = versions();
        sleep(Duration::from_mins(3)).await;
        if versions() == before {
            return Ok(());
        }
    }
    bail!("the writes do not end")
}

pub(super) fn session() -> Result<Session> {
    Ok(Session::new(Duration::from_mins(10), |_| {})?)
}

pub(super) async fn back_up(lab: &Lab) -> Result<Backup> {
    Ok(Backup::take(&lab.server, None, &session()?).await?)
}

pub(super) async fn restore(lab: &Lab, backup: Backup) -> Result<Report> {
    Ok(Restore { target: &lab.server, session: &session()? }.run(backup).await?)
}
