//! Stands in for a kubelet and kube-proxy. It runs each pod's arguments as a process on a loopback address of
//! its own, under the pod's service account.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_harness::{BareCluster, Run, Tethered, wait_for};
use serde_json::{Value, json};

pub(crate) struct Node<'a> {
    cluster: &'a BareCluster,
    pub(super) pods: BTreeMap<String, Pod>,
    stopping: Vec<Tethered>,
}

pub(super) struct Pod {
    process: Tethered,
    address: Ipv4Addr,
    probe: Value,
    port: u16,
    is_ready: bool,
}

impl<'a> Node<'a> {
    pub(super) fn of(cluster: &'a BareCluster) -> Self {
        Self { cluster, pods: BTreeMap::new(), stopping: Vec::new() }
    }

    /// Runs `keelwright install`, so that the controllers have only the installation's permissions.
    pub(crate) fn with_keelwright(cluster: &'a BareCluster) -> Self {
        let mut node = Self::of(cluster);
        node.during(cluster.keelwright("install"));
        node
    }

    /// Restarts every pod, and waits until the controllers renew their Leases.
    pub(crate) fn restart(&mut self) {
        for pod in self.pods.values_mut() {
            pod.process.restart();
            wait_for("the pod", || pod.answers(&bundle(self.cluster)).is_ok());
        }
        let times = "get leases -n keelwright-system -o jsonpath={.items[*].spec.renewTime}";
        let before = self.cluster.kubectl(times).ok();
        wait_for("a leader", || {
            self.cluster.kubectl(times).ok().split(' ').all(|time| !before.contains(time))
        });
    }

    #[track_caller]
    pub(crate) fn assert_nothing_was_forbidden(&self) {
        assert_eq!(self.cluster.audited("forbid"), BTreeSet::new());
    }

    /// Looks after the pods for as long as `command` runs. Asserts its success, and returns all its output.
    pub(super) fn during(&mut self, command: Run) -> String {
        let command = std::thread::spawn(|| command.exits_with(0));
        wait_for("the command to end", || {
            self.sync();
            // Each look starts kubectl, which would otherwise take more of the cores than the cluster does.
            std::thread::sleep(Duration::from_millis(750));
            command.is_finished()
        });
        let (stdout, stderr) = command.join().unwrap();
        self.sync();
        stderr + &stdout
    }

    pub(super) fn assert_clean_exits(&mut self, count: usize) {
        let statuses = self.stopping.drain(..).map(|mut process| process.exit_status().code());
        assert_eq!(Vec::from_iter(statuses), vec![Some(0); count]);
    }

    fn sync(&mut self) {
        let list = self.cluster.kubectl("get pods -n keelwright-system -o json").json();
        let listed = list["items"].as_array().unwrap().iter();
        let listed = BTreeMap::from_iter(listed.map(|pod| (pod["metadata"]["name"].as_str().unwrap(), pod)));
        for (name, pod) in &listed {
            self.pods.entry(name.to_string()).or_insert_with(|| Pod::start(self.cluster, name, &pod["spec"]));
        }
        let gone = Vec::from_iter(self.pods.extract_if(.., |name, _| !listed.contains_key(name.as_str())));
        for (_, mut pod) in gone {
            pod.process.terminate();
            self.stopping.push(pod.process);
        }
        for (name, pod) in self.pods.iter_mut().filter(|(_, pod)| !pod.is_ready) {
            pod.is_ready = pod.answers(&bundle(self.cluster)).is_ok();
            if pod.is_ready {
                // An external name is the one way to send an API server to a Service without a cluster network.
                let service = json!({ "spec": { "type": "ExternalName", "externalName": pod.address } });
                self.cluster
                    .kubectl(&format!("patch service keelwright -n keelwright-system -p {service}"))
                    .ok();
                let status = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
                self.cluster
                    .kubectl(&format!(
                        "patch pod {name} -n keelwright-system --subresource status -p {status}"
                    ))
                    .ok();
            }
        }
    }
}

impl Pod {
    fn start(cluster: &BareCluster, name: &str, spec: &Value) -> Self {
        let container = &spec["containers"][0];
        let [b, c, d] = keelwright_pki::random_bytes().unwrap();
        let address = Ipv4Addr::new(127, b % 200 + 1, c, d);
        let arguments: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        let arguments = format!("{} --listen {address}", arguments.join(" ").replace("$(POD_NAME)", name));
        Self {
            process: cluster.run_as(spec["serviceAccountName"].as_str().unwrap(), name, &arguments),
            port: serde_json::from_value(container["ports"][0]["containerPort"].clone()).unwrap(),
            probe: container["readinessProbe"]["httpGet"]["path"].clone(),
            address,
            is_ready: false,
        }
    }

    /// Whether it is ready, to a caller who trusts `bundle` and knows it by its Service's name.
    pub(super) fn answers(&self, bundle: &str) -> io::Result<()> {
        let config = Arc::new(keelwright_pki::client_config(bundle, None).map_err(io::Error::other)?);
        let session =
            rustls::ClientConnection::new(config, "keelwright.keelwright-system.svc".try_into().unwrap());
        let mut stream =
            rustls::StreamOwned::new(session.unwrap(), TcpStream::connect((self.address, self.port))?);
        write!(stream, "GET {} HTTP/1.1\r\nhost: pod\r\n\r\n", self.probe.as_str().unwrap())?;
        let mut status = [0; 12];
        stream.read_exact(&mut status)?;
        (&status == b"HTTP/1.1 200").then_some(()).ok_or(io::Error::other("it is not ready"))
    }
}

/// The authorities that the API server trusts for the last webhook. Empty if there are none.
pub(super) fn bundle(cluster: &BareCluster) -> String {
    let field = "jsonpath={.webhooks[-1].clientConfig.caBundle}";
    let encoded =
        cluster.kubectl(&format!("get mutatingwebhookconfiguration keelwright -o {field}")).output().stdout;
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}
