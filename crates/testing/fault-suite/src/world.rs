//! Failures around the controllers: of networks, etcd members, calls, the garbage collector and stored objects.
//!
//! Each ends by itself, and none is a reason to replace a Machine.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment, MachineSet};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::DevMachine;
use keelwright_object::{ApiObject, Resource};
use keelwright_provider_dev::in_memory::SIMULATE;
use keelwright_simulator::{Network, SimulatedCluster};
use serde_json::json;

use crate::Lab;
use crate::lab::{Check, OTHER_NAMESPACE, Script};

const SLOW: &str = "etcd-slow";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Every workload cluster's API server hangs for 10 s.
    ShortOutage,
    /// Every workload cluster's API server refuses connections for 2 hours.
    LongOutage,
    /// No worker reaches its API server for 4 minutes, which is less than any health check allows.
    Partition,
    /// The oldest etcd member answers too late for 4 minutes.
    SlowEtcd,
    /// The same for a minute at a time, five times over.
    FlappingEtcd,
    /// The garbage collector stops for 10 minutes.
    LaggingCollector,
    /// Another namespace gets objects of our kinds that cannot be parsed, and keeps them.
    Unparsable,
    /// For 2 minutes, every call that a planner asks for fails: dry runs, and readings of etcd, Docker and OpenStack.
    FailingCalls,
}

impl Failure {
    pub(crate) const ALL: [Self; 8] = [
        Self::ShortOutage,
        Self::LongOutage,
        Self::Partition,
        Self::SlowEtcd,
        Self::FlappingEtcd,
        Self::LaggingCollector,
        Self::Unparsable,
        Self::FailingCalls,
    ];

    pub(crate) fn script(self) -> Script {
        let network = |network| in_each_cluster(move |cluster| cluster.set_network(network));
        let partition = |is_on| in_each_cluster(move |cluster| cluster.partition_workers(is_on));
        let lasting = |seconds, begin: Check, end: Check| {
            vec![(Duration::ZERO, begin), (Duration::from_secs(seconds), end)]
        };
        match self {
            Self::ShortOutage => lasting(10, network(Network::Hangs), network(Network::Works)),
            Self::LongOutage => lasting(7_200, network(Network::Refuses), network(Network::Works)),
            Self::Partition => lasting(240, partition(true), partition(false)),
            Self::SlowEtcd => lasting(240, Arc::new(slow_down), Arc::new(speed_up)),
            Self::FlappingEtcd => {
                let turn: [(_, Check); 2] = [
                    (Duration::from_secs(70), Arc::new(slow_down)),
                    (Duration::from_mins(1), Arc::new(speed_up)),
                ];
                let mut script: Script = turn.into_iter().cycle().take(10).collect();
                script[0].0 = Duration::ZERO;
                script
            }
            Self::LaggingCollector => {
                let stop = |lab: &Lab| {
                    lab.server.stop_collector();
                    Ok(())
                };
                let resume = |lab: &Lab| {
                    lab.server.resume_collector();
                    Ok(())
                };
                lasting(600, Arc::new(stop), Arc::new(resume))
            }
            Self::FailingCalls => lasting(120, fail_calls(true), fail_calls(false)),
            Self::Unparsable => vec![(Duration::ZERO, Arc::new(store_unparsable_objects))],
        }
    }
}

fn in_each_cluster(change: impl Fn(&SimulatedCluster) + Send + Sync + 'static) -> Check {
    Arc::new(move |lab| {
        lab.world.simulations().iter().for_each(|simulation| change(&simulation.cluster));
        Ok(())
    })
}

fn fail_calls(do_fail: bool) -> Check {
    Arc::new(move |lab| {
        lab.outside.are_calls_failing.store(do_fail, Ordering::Relaxed);
        Ok(())
    })
}

/// A machine that is broken in another way stays as it is.
fn slow_down(lab: &Lab) -> Result<()> {
    let members =
        lab.world.simulations().into_iter().flat_map(|simulation| simulation.cluster.etcd_members());
    let mut machines = members.filter_map(|member| lab.get::<DevMachine>(&member.name).ok());
    let sound = machines.find(|machine| machine.annotation(SIMULATE).is_none());
    sound.map_or(Ok(()), |machine| lab.annotate::<DevMachine>(machine.name(), SIMULATE, SLOW))
}

fn speed_up(lab: &Lab) -> Result<()> {
    repair(lab, SLOW)
}

/// Ends one simulated fault on every machine that has it.
pub(crate) fn repair(lab: &Lab, fault: &str) -> Result<()> {
    for machine in
        lab.list::<DevMachine>()?.iter().filter(|machine| machine.annotation(SIMULATE) == Some(fault))
    {
        lab.patch::<DevMachine>(
            machine.name(),
            json!({ "metadata": { "annotations": { SIMULATE: null } } }),
        )?;
    }
    Ok(())
}

fn store_unparsable_objects(lab: &Lab) -> Result<()> {
    let object = json!({
        "metadata": { "namespace": OTHER_NAMESPACE, "name": "unparsable" },
        "spec": { "clusterName": 7, "replicas": "three", "paused": "no" },
    });
    let kinds = [
        Resource::of::<Cluster>(),
        Resource::of::<KubeadmControlPlane>(),
        Resource::of::<MachineDeployment>(),
        Resource::of::<MachineSet>(),
        Resource::of::<Machine>(),
    ];
    for kind in kinds {
        // An earlier failure of this sort may have left it.
        let _ = lab
            .server
            .clone()
            .with_admission(|_, _, _| Ok(()))
            .with_schemas(|_, _, _| Ok(()))
            .create_now(&kind, &object);
    }
    Ok(())
}
