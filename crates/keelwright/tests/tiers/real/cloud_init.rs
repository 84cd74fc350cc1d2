//! Our bootstrap data on hosts that boot as a cloud's do, with systemd and cloud-init.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_harness::{Run, TestPlane, wait_for, wait_for_value};
use serde_json::{Value, json};

use super::{condition, docker, items, name};
use crate::plane::providers::stand_in::{Role, StandIn};

const FETCH_PACKAGES: &str = include_str!("../../../../support/node-image/src/fetch-packages.sh");
const VERSION: &str = "v1.34.3";
/// Those of the Docker provider's nodes.
const OPTIONS: &str = "--cap-add ALL --cap-drop SYS_RESOURCE --cgroupns private --device /dev/null:/dev/kmsg \
                       --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
                       --security-opt systempaths=unconfined --tmpfs /run:exec --tmpfs /tmp:exec --volume /var \
                       --env POD_CIDR=10.244.0.0/16 --env container=docker --tty";
const TEXT: &str = "it's \"größer\": $HOME {{.Id}} # \\n";

fn settings() -> Value {
    let flags = [
        ("provider-id", "nocloud://{{ v1.instance_id }}"),
        ("fail-swap-on", "false"),
        ("image-gc-high-threshold", "100"),
        ("eviction-hard", "nodefs.available<0%"),
    ];
    let node = json!({
        "name": "{{ ds.meta_data.local_hostname }}",
        "ignorePreflightErrors": ["all"],
        "kubeletExtraArgs": flags.map(|(name, value)| json!({ "name": name, "value": value })),
    });
    json!({
        // kube-proxy would resize the host's conntrack table.
        "initConfiguration": { "nodeRegistration": node, "skipPhases": ["addon/kube-proxy"] },
        "joinConfiguration": { "nodeRegistration": node },
        "users": [{ "name": "deploy", "sudo": "ALL=(ALL) NOPASSWD:ALL", "lockPassword": true }],
        "files": [{ "path": "/etc/text", "permissions": "0640", "content": TEXT }],
        "bootCommands": ["echo boot >> /etc/steps"],
        "preKubeadmCommands": ["echo \"before on {{ ds.meta_data.local_hostname }}\" >> /etc/steps"],
        "postKubeadmCommands": ["systemctl is-active kubelet >> /etc/steps"],
    })
}

/// A network with no way out, and its containers. They go when this is dropped.
struct Hosts<'a> {
    plane: &'a TestPlane,
    network: String,
    /// The first three numbers of each address.
    prefix: String,
    names: Vec<String>,
}

impl<'a> Hosts<'a> {
    fn new(plane: &'a TestPlane) -> Self {
        plane.keelwright(&format!("node-image build --kubernetes-version {VERSION}")).ok();
        let fetch = Run::new("sh", "-c").arg(FETCH_PACKAGES).arg("fetch").arg(plane.scratch("debian"));
        ["trixie", "amd64", "systemd", "cloud-init", "passwd"].into_iter().fold(fetch, Run::arg).ok();
        let network = format!("keelwright-cloud-init-{}", std::process::id());
        let prefix = (0..=u8::MAX).map(|third| format!("172.29.{third}")).find(|prefix| {
            docker::run(&format!("network create --internal --subnet {prefix}.0/24 {network}")).succeeds()
        });
        Self { plane, network, prefix: prefix.unwrap(), names: Vec::new() }
    }

    fn next_address(&self) -> String {
        format!("{}.{}", self.prefix, self.names.len() + 2)
    }

    fn boot(&mut self, name: &str, data: &[u8]) {
        let seed = self.plane.scratch(name);
        fs::create_dir(&seed).unwrap();
        fs::write(seed.join("user-data"), data).unwrap();
        fs::write(seed.join("meta-data"), json!({ "instance-id": name, "local-hostname": name }).to_string())
            .unwrap();
        let (network, address) = (&self.network, self.next_address());
        let mut run = docker::run(&format!(
            "run --detach --name {name} --hostname {name} --network {network} --ip {address} {OPTIONS}"
        ));
        for (folder, place) in [(seed, "/seed"), (self.plane.scratch("debian/packages"), "/packages")] {
            run = run.arg("--volume").arg(format!("{}:{place}:ro", folder.display()));
        }
        self.names.push(name.to_owned());
        run.0.args([
            "--entrypoint",
            "bash",
            &format!("keelwright/node:{VERSION}"),
            "-c",
            include_str!("cloud_init/boot.sh"),
        ]);
        run.ok();
    }
}

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        for name in &self.names {
            if std::thread::panicking() {
                for command in [
                    format!("logs --tail 30 {name}"),
                    format!("exec {name} tail -n 40 /var/log/cloud-init-output.log"),
                ] {
                    eprintln!("{}", String::from_utf8_lossy(&docker::run(&command).output().stdout));
                }
            }
            docker::run("rm --force --volumes").arg(name).output();
        }
        docker::run("network rm").arg(&self.network).output();
    }
}

fn mark_provisioned(plane: &TestPlane, object: &str) {
    let status = json!({ "status": { "initialization": { "provisioned": true } } });
    plane.kubectl(&format!("patch {object} --subresource status --type merge -p {status}")).ok();
}

#[test]
#[ignore = "long, real"]
fn cloud_init_makes_a_cluster_of_our_bootstrap_data() {
    let _turn = docker::turn();
    let plane = &TestPlane::start();
    let mut hosts = Hosts::new(plane);
    StandIn { contract: "v1beta2", prefix: "NoCloud", roles: &[Role::Cluster, Role::Machine] }.install(plane);
    let manifest = include_str!("cloud_init/cluster.yaml").replace("ENDPOINT", &hosts.next_address());
    plane.apply(&manifest.replace("SETTINGS", &settings().to_string()));
    mark_provisioned(plane, "nocloudcluster east");

    for _ in 0..4 {
        let machine = wait_for_value("a Machine with bootstrap data", || {
            let is_due = |machine: &Value| {
                machine["spec"]["bootstrap"]["dataSecretName"].is_string()
                    && machine["spec"]["providerID"].is_null()
            };
            items(plane.get("machines")).into_iter().find(is_due)
        });
        let (host, secret) =
            (name(&machine), machine["spec"]["bootstrap"]["dataSecretName"].as_str().unwrap());
        let data = plane.get(&format!("secret {secret}"))["data"]["value"].take();
        hosts.boot(&host, &BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap());
        let id = json!({ "spec": { "providerID": format!("nocloud://{host}") } });
        plane.kubectl(&format!("patch nocloudmachine {host} --type merge -p {id}")).ok();
        mark_provisioned(plane, &format!("nocloudmachine {host}"));

        let on_host = |script: &str| docker::run(&format!("exec {host} sh -c")).arg(script);
        wait_for("cloud-init to end", || on_host("test -e /run/cloud-init/result.json").succeeds());
        assert_eq!(on_host("cat /run/cloud-init/result.json").json()["v1"]["errors"], json!([]));
        assert_eq!(on_host("cat /run/cluster-api/bootstrap-success.complete").ok(), "success\n");
        assert_eq!(on_host("cat /etc/steps").ok(), format!("boot\nbefore on {host}\nactive\n"));
        assert_eq!(on_host("stat -c %a /etc/text && cat /etc/text").ok(), format!("640\n{TEXT}\n"));
        on_host("id deploy && grep -r '^deploy ALL' /etc/sudoers.d").ok();
        plane.kubectl(&format!("wait --for condition=Ready machine/{host} --timeout 5m")).ok();
    }
    wait_for("the cluster to be available", || {
        condition(&plane.get("cluster east"), "Available", "True").is_some()
    });
    plane.kubectl("wait --for condition=EtcdClusterHealthy kubeadmcontrolplane/east --timeout 3m").ok();
}
