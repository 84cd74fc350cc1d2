use std::convert::Infallible;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::cluster::Machine;
use keelwright_api::meta::Condition;
use keelwright_client::{KubeconfigError, Scope, Server, ServerError};
use serde_json::json;

use super::*;
use crate::fake_server::{FakeServer, refusal, sleep_seconds};
use crate::{Context, Controller, Effects, Engine, Error, Plan, View};

/// Knows nothing of any grace. It reports whatever goes wrong at once, on the Cluster and on a Machine.
struct Reporter;

impl Controller for Reporter {
    type Object = Cluster;
    type Observed = (Machine, Option<String>);
    type Action = Infallible;

    async fn observe(&self, _: &Cluster, _: &Context, view: &View) -> Result<Self::Observed, Error> {
        let problem = match view.workload("ns", "demo").await? {
            Ok(workload) => {
                let watched = workload.list::<Node>(&Scope::default()).err();
                watched.or(workload.fetch::<Node>("", "a").await.err()).map(|error| error.to_string())
            }
            Err(unreachable) => Some(unreachable.to_string()),
        };
        Ok((view.get("ns", "m").await?.unwrap(), problem))
    }

    fn plan(cluster: &Cluster, (machine, problem): &Self::Observed, context: &Context) -> Plan<Cluster> {
        let mut plan = Plan::new(cluster, context);
        let condition = Condition::new(REMOTE_CONNECTION_PROBE, problem.is_none(), "Seen")
            .with_message(problem.clone().unwrap_or_default());
        plan.update_status(machine, |machine| {
            machine.status.get_or_insert_default().conditions.set(condition.clone());
        });
        plan.object.status.get_or_insert_default().conditions.set(condition);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// Gives each connection to the next API server in turn.
struct Balancer(Mutex<Vec<FakeServer>>);

#[async_trait]
impl Connector for Balancer {
    async fn connect(&self, _: &[u8]) -> Result<Arc<dyn Server>, KubeconfigError> {
        let mut backends = self.0.lock();
        let next = backends[0].clone();
        backends.rotate_left(1);
        Ok(Arc::new(next))
    }
}

/// The management cluster, a second after the first probe.
async fn managing(backends: &[FakeServer]) -> FakeServer {
    let management = FakeServer::default();
    management.put::<Cluster>("demo", json!({ "spec": {} }));
    management.put::<Machine>("m", json!({ "spec": Machine::new("m", Default::default()).spec }));
    management.put::<Secret>("demo-kubeconfig", json!({ "data": { "value": "eA==" } }));
    let balancer = Arc::new(Balancer(backends.to_vec().into()));
    let mut engine =
        Engine::with(Arc::new(management.clone()), balancer, Clock::simulated(Timestamp::UNIX_EPOCH));
    engine.register(Reporter);
    tokio::spawn(engine.run());
    sleep_seconds(1).await;
    management
}

fn problem(management: &FakeServer) -> String {
    let cluster: Cluster = serde_json::from_value(management.stored::<Cluster>("demo")).unwrap();
    cluster.status.unwrap().conditions.get(REMOTE_CONNECTION_PROBE).unwrap().message.clone()
}

fn silence(cause: &str) -> ServerError {
    ServerError::Unanswered(cause.into())
}

#[tokio::test(start_paused = true)]
async fn an_outage_shows_in_no_status_for_50_seconds_even_if_a_reconcile_meets_it_before_the_probe() {
    let backend = FakeServer::default();
    let management = managing(std::slice::from_ref(&backend)).await;
    let writes = management.count("patch");
    backend.fail("", silence("refused"));
    management.put::<Cluster>("demo", json!({ "metadata": { "labels": { "wakes": "the reconcile" } } }));
    sleep_seconds(49).await;
    assert_eq!((management.count("patch"), problem(&management).as_str()), (writes, ""));

    sleep_seconds(2).await;
    assert_eq!(problem(&management), "the cluster's API server does not answer: refused");
    backend.recover();
    sleep_seconds(6).await;
    assert_eq!(problem(&management), "");
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_has_never_answered_has_no_grace_and_shows_its_latest_error_for_few_writes() {
    let backend = FakeServer::default();
    backend.fail("", silence("refused"));
    let management = managing(std::slice::from_ref(&backend)).await;
    assert!(problem(&management).ends_with("refused"));

    let writes = management.count("patch Cluster");
    for seconds in 0..600 {
        backend.fail("", silence(&format!("the certificate expired {seconds} s ago")));
        sleep_seconds(1).await;
    }
    assert!(problem(&management).contains("the certificate expired"));
    assert_eq!(management.count("patch Cluster"), writes + 1);
}

#[tokio::test(start_paused = true)]
async fn one_bad_api_server_behind_a_balancer_is_left_for_another() {
    for failing in ["", "list"] {
        let backends = [FakeServer::default(), FakeServer::default()];
        let management = managing(&backends).await;
        backends[0].fail(failing, refusal(500, "etcd is away"));
        backends[0].break_watches(&refusal(410, "too old"));
        sleep_seconds(90).await;
        assert_eq!((problem(&management).as_str(), backends[1].count("list")), ("", 1), "{failing:?} fails");
    }
}
