//! A Kubernetes cluster that has never seen Keelwright. It has RBAC, pod security and Deployments, but no nodes.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use keelwright_downloads::{DEFAULT_KUBERNETES_VERSION, ETCD, kubernetes};
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};
use serde_json::{Value, json};

use crate::{Run, TestPlane, Tethered, wait_for};

const ALGORITHM: KeyAlgorithm = KeyAlgorithm::EcdsaP256;
const VALIDITY: Duration = Duration::from_hours(24);
const CONTROLLERS: &str = "garbage-collector-controller,namespace-controller,clusterrole-aggregation-controller,\
                           deployment-controller,replicaset-controller";

pub struct BareCluster {
    /// etcd, the API server and the controller manager.
    processes: Vec<Tethered>,
    /// Never started. It lends its folder and its programs.
    tools: TestPlane,
}

impl BareCluster {
    pub fn start() -> Self {
        let tools = TestPlane::new();
        let listeners = [(); 3].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let [etcd, peer, port] = listeners.each_ref().map(|listener| listener.local_addr().unwrap().port());
        write_credentials(&tools, port);
        let audited = json!({ "level": "Metadata", "userGroups": ["system:serviceaccounts"] });
        let policy = json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [audited] });
        fs::write(tools.scratch("audit.json"), policy.to_string()).unwrap();
        fs::create_dir_all(tools.home().join("logs")).unwrap();
        fs::copy(tools.scratch("admin"), tools.kubeconfig()).unwrap();

        let server = TestPlane::programs(&kubernetes(DEFAULT_KUBERNETES_VERSION).unwrap().server);
        let start = |folder: &PathBuf, name: &str, flags: String, files: &[(&str, &str)]| {
            let run = Run::new(folder.join(name), &flags);
            let run = files
                .iter()
                .fold(run, |run, (flag, file)| run.arg(format!("--{flag}")).arg(tools.scratch(file)));
            tools.tether(name, &run)
        };
        let (etcd, peer) = (format!("http://127.0.0.1:{etcd}"), format!("http://127.0.0.1:{peer}"));
        drop(listeners);
        let mut processes = vec![
            start(
                &TestPlane::programs(&ETCD),
                "etcd",
                format!(
                    "--listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}"
                ),
                &[("data-dir", "etcd")],
            ),
            start(
                &server,
                "kube-apiserver",
                format!(
                    "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} --etcd-servers {etcd} \
                     --authorization-mode RBAC --enable-admission-plugins OwnerReferencesPermissionEnforcement \
                     --service-account-issuer https://kubernetes.default.svc --endpoint-reconciler-type none \
                     --service-cluster-ip-range 10.96.0.0/16 --enable-priority-and-fairness=false \
                     --audit-log-maxsize 100000"
                ),
                &[
                    ("tls-cert-file", "server.crt"),
                    ("tls-private-key-file", "server.key"),
                    ("client-ca-file", "ca.crt"),
                    ("service-account-key-file", "server.crt"),
                    ("service-account-signing-key-file", "server.key"),
                    ("audit-policy-file", "audit.json"),
                    ("audit-log-path", "audit.log"),
                ],
            ),
        ];
        let ready =
            || tools.kubectl("get --raw /readyz").env("KUBECONFIG", tools.scratch("admin")).succeeds();
        wait_for("the API server", ready);
        let flags =
            format!("--controllers {CONTROLLERS} --leader-elect=false --secure-port 0 --kube-api-qps 200");
        processes.push(start(&server, "kube-controller-manager", flags, &[("kubeconfig", "admin")]));
        Self { processes, tools }
    }

    /// For what a [`TestPlane`] does through kubectl, which reaches this cluster.
    pub fn plane(&self) -> &TestPlane {
        &self.tools
    }

    pub fn keelwright(&self, arguments: &str) -> Run {
        self.tools.keelwright(arguments).arg("--kubeconfig").arg(self.tools.scratch("admin"))
    }

    pub fn kubectl(&self, arguments: &str) -> Run {
        self.tools.kubectl(arguments).env("KUBECONFIG", self.tools.scratch("admin"))
    }

    pub fn names(&self, what: &str) -> String {
        self.kubectl(&format!("get {what} -o name")).ok()
    }

    /// Runs Keelwright with nothing but a token of a service account in `keelwright-system`.
    pub fn run_as(&self, account: &str, name: &str, arguments: &str) -> Tethered {
        let kubeconfig = self.kubeconfig_of("keelwright-system", account, name);
        self.tools.tether(name, &self.tools.keelwright(arguments).arg("--kubeconfig").arg(kubeconfig))
    }

    /// Our controllers that do the work of Cluster API's core and kubeadm managers.
    pub fn run_core(&self, kubeconfig: &Path) -> Tethered {
        let run = self.tools.run_with_webhooks(kubeconfig, "--controllers fleet,topology,kubeadm");
        self.run_until_published("controllers", &run, "cluster-api")
    }

    /// Our in-memory machines and address pools, as the providers beside other controllers. They find no Docker.
    pub fn run_providers(&self) -> Tethered {
        let no_docker = format!("unix://{}", self.tools.scratch("no-docker").display());
        let run = self.keelwright("run --controllers dev,ipam --identity infrastructure");
        let providers = "infrastructure-docker ipam-metal3";
        self.run_until_published("infrastructure", &run.env("DOCKER_HOST", no_docker), providers)
    }

    fn run_until_published(&self, name: &str, run: &Run, providers: &str) -> Tethered {
        let process = self.tools.tether(name, run);
        wait_for(providers, || {
            self.kubectl(&format!("get providers {providers} -n keelwright-system")).succeeds()
        });
        process
    }

    /// Writes the scratch file `name`, with a new token of a service account.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str, name: &str) -> PathBuf {
        let token = self.kubectl(&format!("create token {account} -n {namespace} --duration 24h")).ok();
        let mut kubeconfig: Value =
            serde_json::from_slice(&fs::read(self.tools.scratch("admin")).unwrap()).unwrap();
        kubeconfig["users"][0]["user"] = json!({ "token": token.trim() });
        fs::write(self.tools.scratch(name), kubeconfig.to_string()).unwrap();
        self.tools.scratch(name)
    }

    pub fn api_server(&self) -> &Tethered {
        &self.processes[1]
    }

    /// It has one line for each stage of each request of a service account.
    pub fn audit_log(&self) -> PathBuf {
        self.tools.scratch("audit.log")
    }

    /// The requests of service accounts that RBAC has answered with `decision`, such as `patch machines`.
    pub fn audited(&self, decision: &str) -> BTreeSet<String> {
        let log = fs::read_to_string(self.audit_log()).unwrap();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let events = events.filter(|event| event["annotations"]["authorization.k8s.io/decision"] == decision);
        events
            .map(|event| format!("{} {}", event["verb"], event["objectRef"]["resource"]).replace('"', ""))
            .collect()
    }
}

fn write_credentials(tools: &TestPlane, port: u16) {
    let authority = Authority::generate("bare", ALGORITHM, VALIDITY).unwrap();
    let leaf = Leaf {
        common_name: "admin",
        organizations: &["system:masters"],
        hosts: &["127.0.0.1"],
        usage: Usage::Both,
        algorithm: ALGORITHM,
        validity: VALIDITY,
    };
    let (ca, pair) = (&authority.key_pair().certificate, authority.issue(&leaf).unwrap());
    let admin = keelwright_pki::kubeconfig("bare", &format!("https://127.0.0.1:{port}"), ca, "admin", &pair);
    for (name, text) in [
        ("ca.crt", ca),
        ("server.crt", &pair.certificate),
        ("server.key", &pair.key),
        ("admin", &admin.to_string()),
    ] {
        fs::write(tools.scratch(name), text).unwrap();
    }
}
