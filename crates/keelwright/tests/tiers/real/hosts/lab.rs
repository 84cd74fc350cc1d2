//! A lab of hosts, a plane, and the cluster `east` on them.

use std::fs::{self, File};
use std::process::{Child, Stdio};

use keelwright_harness::{Run, TestPlane, wait_for};
use keelwright_node_image::TEST_IMAGE;

use crate::real::{docker, items};

pub(super) const OLD: &str = "v1.33.4";
pub(super) const NEW: &str = "v1.34.3";
const TOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/host-lab");

pub(super) struct HostLab {
    pub(super) plane: TestPlane,
    name: String,
    logins: Vec<String>,
    /// The shell assignments that the commands need.
    variables: String,
    /// Removes the hosts once its stdin closes, which also happens when the tests are interrupted.
    janitor: Child,
    _turn: File,
}

impl HostLab {
    pub(super) fn start(hosts: usize, versions: &[&str]) -> Self {
        let (_turn, plane) = (docker::turn(), TestPlane::new());
        let name = format!("keelwright-test-{}", std::process::id());
        let tool = |script: &str| {
            plane.shell(script).arg(TOOL).env("HOST_LAB", &name).env("HOST_LAB_VERSIONS", versions.join(" "))
        };
        let mut janitor = tool("set +x; trap '' INT TERM; read -r || \"$0\" down");
        let janitor = janitor.0.stdin(Stdio::piped()).spawn().unwrap();
        let logins = tool(&format!("\"$0\" up {hosts}")).ok().lines().map(Into::into).collect();
        let variables = tool("\"$0\" env").ok();
        Self { plane, name, logins, variables, janitor, _turn }
    }

    /// Hosts are numbered from 1.
    pub(super) fn login(&self, host: usize) -> &str {
        &self.logins[host - 1]
    }

    pub(super) fn address(&self, host: usize) -> &str {
        self.login(host).split_once('@').unwrap().1
    }

    pub(super) fn container(&self, host: usize) -> String {
        format!("{}-{host}", self.name)
    }

    pub(super) fn shell(&self, script: &str) -> Run {
        self.plane.shell(&format!("{}{script}", self.variables))
    }

    /// As root, and not through SSH.
    pub(super) fn on(&self, host: usize, script: &str) -> Run {
        docker::run(&format!("exec --interactive {} bash -euo pipefail -c", self.container(host))).arg(script)
    }

    pub(super) fn add(&self, hosts: impl IntoIterator<Item = usize>) {
        let logins = Vec::from_iter(hosts.into_iter().map(|host| self.login(host))).join(" ");
        self.shell(&format!("keelwright host add {logins} --identity-file \"$HOST_LAB_KEY\"")).ok();
    }

    pub(super) fn manifest(&self, control_planes: usize, workers: usize, version: &str) -> String {
        let counts =
            format!("--control-plane-machine-count {control_planes} --worker-machine-count {workers}");
        self.shell(&format!(
            "keelwright generate cluster east -i hosts {counts} --kubernetes-version {version}"
        ))
        .ok()
    }

    pub(super) fn up(&self, manifest: &str) -> Run {
        self.plane.keelwright("up --timeout 40m -f -").stdin(manifest)
    }

    pub(super) fn fetch_kubeconfig(&self) {
        fs::write(self.plane.scratch("workload"), self.plane.keelwright("get kubeconfig east").ok()).unwrap();
    }

    pub(super) fn kubectl(&self, arguments: &str) -> Run {
        self.plane.kubectl(arguments).env("KUBECONFIG", self.plane.scratch("workload"))
    }

    /// Of each Node that is Ready and not cordoned.
    pub(super) fn versions(&self) -> Vec<String> {
        let mut nodes = items(self.kubectl("get nodes -o json").json());
        nodes.retain(|node| {
            crate::real::condition(node, "Ready", "True").is_some() && node["spec"]["unschedulable"] != true
        });
        nodes
            .iter()
            .map(|node| node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().into())
            .collect()
    }

    pub(super) fn machine_uids(&self) -> String {
        self.plane.kubectl("get machines -o jsonpath={.items[*].metadata.uid}").ok()
    }

    pub(super) fn pods_reach_a_service(&self) {
        wait_for("the default service account", || self.kubectl("get serviceaccount default").succeeds());
        let manifest = include_str!("../workload.yaml").replace("TEST_IMAGE", TEST_IMAGE);
        self.kubectl("apply -f -").stdin(&manifest).ok();
        let fetch = "exec deployment/client -- timeout 3 wget -qO- http://web.default.svc.cluster.local";
        wait_for("the web server's answer", || self.kubectl(fetch).output().stdout == b"hello\n");
        self.kubectl("delete --now -f -").stdin(&manifest).ok();
    }

    /// The files in the places that a cluster writes to, with the keys that may log in.
    pub(super) fn files(&self, host: usize) -> String {
        let list =
            "find /etc /opt /root /usr/local /var/lib -not -type d -not -path '/var/lib/systemd/*' | sort";
        self.on(host, &format!("{list}; cat /home/*/.ssh/authorized_keys")).ok()
    }

    /// Ends every open connection.
    pub(super) fn cut_ssh(&self, host: usize) {
        let sessions = "grep -lsx sshd-session /proc/[0-9]*/comm | cut -d / -f 3";
        self.on(host, &format!("kill -KILL $({sessions}) 2>/dev/null || true")).ok();
    }
}

impl Drop for HostLab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "tail -n 30 /var/lib/keelwright/steps/*/log; journalctl -n 30 --no-pager";
            for host in 1..=self.logins.len() {
                eprintln!(
                    "Host {host}:\n{}",
                    String::from_utf8_lossy(&self.on(host, &format!("set +e; {logs}")).output().stdout)
                );
            }
        }
        // Waiting closes its stdin.
        let _ = self.janitor.wait();
    }
}
