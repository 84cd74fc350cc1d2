//! What a control plane asks its cluster, because it cannot be watched: etcd's members, the API servers' certificates,
//! and the logs of crashed components.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_client::redaction::log_tail;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::{Caller, Context, Endpoint, Error, Question, Questions};
use keelwright_object::{ApiObject, Key};
use keelwright_pki::KeyPair;

use super::assessment::Assessment;
use super::membership::Membership;
use super::observed::{Observed, Replica, WorkloadState};
use super::{etcd, expiry, health};

/// A component that cannot start says why just before it exits.
const CRASH_LOG_LINES: u16 = 3;

/// The observation with the answers that it calls for, or else the questions that are still open.
pub(super) fn complete<'a>(
    control_plane: &KubeadmControlPlane,
    observed: &'a Observed,
    context: &Context,
) -> Result<Cow<'a, Observed>, Questions> {
    let (Some(cluster), Ok(state)) = (&context.cluster, &observed.workload) else {
        return Ok(Cow::Borrowed(observed));
    };
    let assessment = Assessment::new(control_plane, cluster, observed, context.now);
    let endpoint = Endpoint(format!("Cluster {}", cluster.key()));
    let (mut open, answers) = (Questions::default(), &context.answers);
    let mut complete = Cow::Borrowed(observed);
    let mut record = |edit: &dyn Fn(&mut WorkloadState)| complete.to_mut().workload.iter_mut().for_each(edit);

    let staying = observed.replicas.iter().filter(|replica| !replica.machine.is_deleting());
    for pod in staying.flat_map(|replica| health::crashed_pods(replica, &state.static_pods)) {
        if let Some(Some(log)) = open.ask(CrashLog { endpoint: endpoint.clone(), pod: pod.key() }, answers) {
            record(&|state| drop(state.crash_logs.insert(pod.name().to_owned(), log.clone())));
        }
    }
    for replica in &assessment.replicas {
        let Some(pod) = expiry::pod_to_ask(replica, &state.static_pods) else { continue };
        let Ok(authority) = observed.key_pairs.certificate(Purpose::Cluster, cluster) else { break };
        let question = Expiry { endpoint: endpoint.clone(), pod: pod.clone(), authority: authority.into() };
        if let Some(expiry) = open.ask(question, answers) {
            record(&|state| drop(state.expiries.insert(replica.name().to_owned(), expiry.clone())));
        }
    }
    if assessment.needs_etcd_reading() {
        let nodes = observed.replicas.iter().filter_map(Replica::node_name);
        let nodes =
            nodes.filter(|node| health::runs_etcd(&state.static_pods, node)).map(Into::into).collect();
        match observed.key_pairs.key_pair(Purpose::Etcd, cluster) {
            Ok(authority) => {
                if let Some(reading) = open.ask(EtcdMembers { endpoint, nodes, authority }, answers) {
                    record(&|state| {
                        (state.etcd, state.member_nodes) = (Some(reading.0.clone()), reading.1.clone())
                    });
                }
            }
            Err(wait) => record(&|state| state.etcd = Some(Err(wait.message.clone()))),
        }
    }
    if open.is_empty() { Ok(complete) } else { Err(open) }
}

struct CrashLog {
    endpoint: Endpoint,
    pod: Key,
}

impl Question for CrashLog {
    /// How the log ends, if it can be read.
    type Answer = Option<String>;

    fn endpoint(&self) -> Option<Endpoint> {
        Some(self.endpoint.clone())
    }

    async fn call(&self, caller: &Caller<'_>) -> Result<Self::Answer, Error> {
        let log = caller.workload_server()?.previous_log(&self.pod, CRASH_LOG_LINES).await;
        Ok(log.ok().map(|log| log_tail(&log)))
    }
}

impl fmt::Display for CrashLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read the log of pod {}", self.pod)
    }
}

struct Expiry {
    endpoint: Endpoint,
    pod: Pod,
    authority: String,
}

impl Question for Expiry {
    type Answer = Result<Timestamp, String>;

    fn endpoint(&self) -> Option<Endpoint> {
        Some(self.endpoint.clone())
    }

    async fn call(&self, caller: &Caller<'_>) -> Result<Self::Answer, Error> {
        let expiry = expiry::read(&self.pod, &*caller.workload_server()?, &self.authority).await;
        Ok(expiry.map_err(|error| error.to_string()))
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read the certificate of pod {}", self.pod.key())
    }
}

struct EtcdMembers {
    endpoint: Endpoint,
    /// Those whose members are asked.
    nodes: Vec<String>,
    authority: KeyPair,
}

impl Question for EtcdMembers {
    /// The membership, and the names of the members that have a Node.
    type Answer = (Result<Membership, String>, BTreeSet<String>);

    fn endpoint(&self) -> Option<Endpoint> {
        Some(self.endpoint.clone())
    }

    async fn call(&self, caller: &Caller<'_>) -> Result<Self::Answer, Error> {
        let membership = etcd::read(&self.nodes, caller.workload_server()?, &self.authority).await;
        let mut member_nodes = BTreeSet::new();
        for member in membership.iter().flat_map(|membership| &membership.members) {
            if caller.workload()?.get::<Node>("", &member.name)?.is_some() {
                member_nodes.insert(member.name.clone());
            }
        }
        Ok((membership.map_err(|error| error.to_string()), member_nodes))
    }
}

impl fmt::Display for EtcdMembers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("read etcd's members")
    }
}
