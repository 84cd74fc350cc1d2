//! A management cluster with the controllers that are measured, and beside them the simulator, which is not.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use keelwright_harness::upstream::Upstream;
use keelwright_harness::{BareCluster, TestPlane, Tethered};

use crate::meter::{AuditLog, Requests};

const ACCOUNT: &str = "measured";
const LONGEST_SILENCE: Duration = Duration::from_mins(3);

#[derive(Clone, Copy)]
pub(crate) enum Product<'a> {
    Keelwright,
    ClusterApi(&'a Upstream),
}

impl Product<'_> {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Keelwright => "Keelwright",
            Self::ClusterApi(_) => "Cluster API",
        }
    }
}

pub(crate) struct Site<'a> {
    product: Product<'a>,
    pub(crate) controllers: Vec<Tethered>,
    _simulator: Tethered,
    /// Of the only service account in use, so the audit log has the measured requests and no others.
    kubeconfig: PathBuf,
    pub(crate) cluster: BareCluster,
}

impl<'a> Site<'a> {
    pub(crate) fn start(product: Product<'a>) -> Self {
        let cluster = BareCluster::start();
        let binding = format!("--clusterrole cluster-admin --serviceaccount kube-system:{ACCOUNT}");
        cluster.kubectl(&format!("create serviceaccount {ACCOUNT} -n kube-system")).ok();
        cluster.kubectl(&format!("create clusterrolebinding {ACCOUNT} {binding}")).ok();
        let kubeconfig = cluster.kubeconfig_of("kube-system", ACCOUNT, ACCOUNT);
        let controllers = match product {
            Product::ClusterApi(upstream) => upstream.install_as(&cluster, &kubeconfig),
            Product::Keelwright => vec![cluster.run_core(&kubeconfig)],
        };
        Self { product, controllers, _simulator: cluster.run_providers(), kubeconfig, cluster }
    }

    pub(crate) fn plane(&self) -> &TestPlane {
        self.cluster.plane()
    }

    pub(crate) fn restart_controllers(&mut self) {
        self.controllers.iter_mut().for_each(Tethered::restart);
    }

    /// With the product's own command, whose requests count too.
    pub(crate) fn move_to(&self, target: &Self) {
        let Product::ClusterApi(upstream) = self.product else {
            let run = self.plane().keelwright("move -o json --timeout 2h --kubeconfig").arg(&self.kubeconfig);
            let report = run.arg("--to-kubeconfig").arg(&target.kubeconfig).json();
            let objects = report["moved"].as_array().unwrap().len();
            return eprintln!("The command moved {objects} objects with {} requests.", report["requests"]);
        };
        let run = upstream.clusterctl(self.plane(), "move --kubeconfig").arg(&self.kubeconfig);
        run.arg("--to-kubeconfig").arg(&target.kubeconfig).ok();
    }

    /// Waits for as long as the controllers go on writing.
    pub(crate) fn wait_until(&self, what: &str, between_looks: Duration, is_reached: impl Fn() -> bool) {
        let (mut log, mut last_write) = (AuditLog::from_now(self), Instant::now());
        while !is_reached() {
            sleep(between_looks);
            let mut requests = Requests::default();
            log.read_into(&mut requests);
            if requests.writes() > 0 {
                last_write = Instant::now();
            }
            assert!(last_write.elapsed() < LONGEST_SILENCE, "gave up waiting for {what}");
        }
    }
}
