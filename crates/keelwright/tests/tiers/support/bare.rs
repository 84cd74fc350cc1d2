//! A Kubernetes cluster that has never seen Keelwright. It has RBAC, pod security and Deployments, but no nodes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;

use keelwright_downloads::{DEFAULT_KUBERNETES_VERSION, ETCD, kubernetes};
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};
use serde_json::{Value, json};

use super::{Run, TestPlane, wait_for, wait_for_value};

const ALGORITHM: KeyAlgorithm = KeyAlgorithm::EcdsaP256;
const VALIDITY: Duration = Duration::from_hours(24);
const CONTROLLERS: &str = "garbage-collector-controller,namespace-controller,clusterrole-aggregation-controller,\
                           deployment-controller,replicaset-controller";

/// A process that ends with the test, even if that is killed.
pub(crate) struct Tethered(Child);

impl Tethered {
    pub(crate) fn start(program: &Run, log: PathBuf) -> Self {
        let mut shell =
            Run::new("/bin/sh", "-c").arg(r#""$@" & read -r signal; kill -"${signal:-KILL}" $!; wait $!"#).0;
        shell.arg("tether").arg(program.0.get_program()).args(program.0.get_args()).env_clear();
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(log).unwrap()).process_group(0);
        Self(shell.spawn().unwrap())
    }

    pub(crate) fn terminate(&mut self) {
        writeln!(self.0.stdin.as_ref().unwrap(), "TERM").unwrap();
    }

    pub(crate) fn exit_status(&mut self) -> ExitStatus {
        wait_for_value("a process to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // Waiting closes its stdin.
        let _ = self.0.wait();
    }
}

pub(crate) struct BareCluster {
    _processes: Vec<Tethered>,
    /// Never started. It lends its folder and its programs.
    tools: TestPlane,
}

impl BareCluster {
    pub(crate) fn start() -> Self {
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
            Tethered::start(&run, tools.home().join("logs").join(name))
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
                     --service-cluster-ip-range 10.96.0.0/16 --enable-priority-and-fairness=false"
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
        Self { _processes: processes, tools }
    }

    /// For what a [`TestPlane`] does through kubectl, which reaches this cluster.
    pub(crate) fn plane(&self) -> &TestPlane {
        &self.tools
    }

    pub(crate) fn keelwright(&self, arguments: &str) -> Run {
        self.tools.keelwright(arguments).arg("--kubeconfig").arg(self.tools.scratch("admin"))
    }

    pub(crate) fn kubectl(&self, arguments: &str) -> Run {
        self.tools.kubectl(arguments).env("KUBECONFIG", self.tools.scratch("admin"))
    }

    pub(crate) fn names(&self, what: &str) -> String {
        self.kubectl(&format!("get {what} -o name")).ok()
    }

    /// Runs Keelwright with nothing but a token of a service account in `keelwright-system`.
    pub(crate) fn run_as(&self, account: &str, name: &str, arguments: &str) -> Tethered {
        let token = self.kubectl(&format!("create token {account} -n keelwright-system")).ok();
        let mut kubeconfig: Value =
            serde_json::from_slice(&fs::read(self.tools.scratch("admin")).unwrap()).unwrap();
        kubeconfig["users"][0]["user"] = json!({ "token": token.trim() });
        fs::write(self.tools.scratch(name), kubeconfig.to_string()).unwrap();
        let run = self.tools.keelwright(arguments).arg("--kubeconfig").arg(self.tools.scratch(name));
        Tethered::start(&run, self.tools.home().join("logs").join(name))
    }

    /// The requests of service accounts that RBAC has answered with `decision`, such as `patch machines`.
    pub(crate) fn audited(&self, decision: &str) -> BTreeSet<String> {
        let log = fs::read_to_string(self.tools.scratch("audit.log")).unwrap();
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
