//! What the bootstrap, the import and the update have in common.

use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::hosts::{Host, HostCluster, HostMachine};
use keelwright_api::version::KubernetesVersion;
use keelwright_engine::{Context, Plan, Question, Reason, Wait};
use keelwright_object::ApiObject;
use keelwright_ssh::Login;

use super::observed::Observed;
use crate::action::{Action, Change};
use crate::host::RETRY_INTERVAL;
use crate::remote::{Inspect, Resolve};
use crate::report::Report;
use crate::software::{Artifact, Release};
use crate::{checks, login, reasons};

pub(super) type MachinePlan = Plan<HostMachine, Action>;

/// Why a planner goes no further.
pub(super) enum Stop {
    /// It runs again with the answer.
    Asked,
    Waits(Wait),
}

impl From<Wait> for Stop {
    fn from(wait: Wait) -> Self {
        Self::Waits(wait)
    }
}

pub(super) fn waits<T>(reason: Reason, message: impl ToString) -> Result<T, Stop> {
    Err(Wait::new(reason, message).into())
}

#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub(super) object: &'a HostMachine,
    pub(super) observed: &'a Observed,
    pub(super) context: &'a Context,
}

/// A host that has answered in this reconcile.
pub(super) struct Reached<'a> {
    pub(super) host: &'a Host,
    pub(super) login: Login,
    pub(super) report: &'a Report,
}

impl<'a> Planner<'a> {
    pub(super) fn related(self) -> Result<(&'a Cluster, &'a HostCluster, &'a Machine), Stop> {
        let (Some(cluster), Some(machine)) = (&self.context.cluster, &self.observed.machine) else {
            return waits(reasons::WAITING_FOR_MACHINE, "No Machine owns it yet");
        };
        match &self.observed.host_cluster {
            Some(host_cluster) if host_cluster.spec.control_plane_endpoint.authority().is_some() => {
                Ok((cluster, host_cluster, machine))
            }
            _ => waits(
                reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE_READY,
                format!("Cluster {} has no HostCluster that is ready", cluster.name()),
            ),
        }
    }

    pub(super) fn host_name(self) -> &'a str {
        self.object.spec.host_ref.as_ref().map_or("", |reference| &reference.name)
    }

    pub(super) fn own_host(self) -> Result<&'a Host, Stop> {
        let state = if self.observed.host.is_some() { "is not claimed for it" } else { "does not exist" };
        let lost = || Wait::new(reasons::HOST_LOST, format!("Host {} {state}", self.host_name())).into();
        self.observed.own_host(self.context).ok_or_else(lost)
    }

    /// Nothing tells when a host or a mirror is well again, so the plan looks again soon.
    pub(super) fn retry<T>(self, plan: &mut MachinePlan, wait: Wait) -> Result<T, Stop> {
        plan.recheck_in(RETRY_INTERVAL);
        Err(wait.into())
    }

    pub(super) fn ask<T, Q: Question<Answer = Result<T, Wait>>>(
        self,
        plan: &mut MachinePlan,
        question: Q,
    ) -> Result<&'a T, Stop>
    where
        T: 'static,
    {
        let answer = plan.ask(question, self.context).ok_or(Stop::Asked)?;
        answer.as_ref().or_else(|wait| self.retry(plan, wait.clone()))
    }

    pub(super) fn reach(self, plan: &mut MachinePlan, host: &'a Host) -> Result<Reached<'a>, Stop> {
        let login = login::of(&host.spec, self.observed.key.as_ref())?;
        let report = self.ask(plan, Inspect(self.observed.remote.clone(), login.clone()))?;
        Ok(Reached { host, login, report })
    }

    pub(super) fn require_ownership(self, plan: &mut MachinePlan, reached: &Reached) -> Result<(), Stop> {
        if reached.report.is_owned_by(&self.context.identity) {
            return Ok(());
        }
        let why = checks::occupant(reached.report).unwrap_or_else(|| "it has been wiped".into());
        let message =
            format!("Host {} is no longer this Machine's: {why}. Delete the Machine", reached.host.name());
        self.retry(plan, Wait::new(reasons::HOST_LOST, message))
    }

    /// The programs of a version for this host, if it can take them.
    pub(super) fn software(
        self,
        plan: &mut MachinePlan,
        reached: &Reached,
        version: &KubernetesVersion,
    ) -> Result<&'a [Artifact], Stop> {
        let Reached { host, report, .. } = reached;
        // Files that have been sent take their room already.
        let disk = checks::disk(&host.spec, report).filter(|_| report.staged.is_empty());
        if let Some(problem) = disk.or_else(|| checks::for_version(&host.spec, report, version)) {
            let message = format!("Host {} cannot take {version}, because {problem}", host.name());
            return self.retry(plan, Wait::new(reasons::HOST_CHECK_FAILED, message));
        }
        let release = Release {
            source: self.related()?.1.spec.software_source.clone().filter(|url| !url.is_empty()),
            version: version.to_string(),
            architecture: report.go_architecture().unwrap_or("unknown"),
            with_runtime: !report.has_own_runtime,
        };
        Ok(self.ask(plan, Resolve(self.observed.remote.clone(), release))?)
    }

    pub(super) fn change(self, plan: &mut MachinePlan, reached: &Reached, change: Change) {
        plan.act(Action { login: reached.login.clone(), owner: self.context.identity.clone(), change });
    }

    pub(super) fn take(self, plan: &mut MachinePlan, reached: &Reached) {
        let (name, is_imported) = (self.object.key().to_string(), self.object.spec.imported_node.is_some());
        self.change(plan, reached, Change::Take { name, is_imported });
    }

    /// Sends what the host lacks, and returns the names and digests of all.
    pub(super) fn upload(
        self,
        plan: &mut MachinePlan,
        reached: &Reached,
        artifacts: &[Artifact],
    ) -> Vec<(&'static str, String)> {
        for artifact in artifacts.iter().filter(|artifact| !reached.report.staged.contains(&artifact.sha256))
        {
            self.change(plan, reached, Change::Upload(artifact.clone()));
        }
        artifacts.iter().map(|artifact| (artifact.name, artifact.sha256.clone())).collect()
    }
}
