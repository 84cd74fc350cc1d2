use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelwright_cloud_config::File;
use keelwright_manifest::yaml;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const INSTANCE: Instance = Instance {
    hostname: "web-0",
    id: "0f3a",
    address: std::net::Ipv4Addr::new(172, 30, 0, 9),
    provider_id: "docker:////web-0-0f3a",
    systemd: false,
};

fn data(config: &Value) -> String {
    format!("## template: jinja\n#cloud-config\n{}", yaml::to_string(config).unwrap())
}

/// A folder that stands in for a node's file system. The real scripts run in it with the host's shell.
struct Node(TempDir);

impl Node {
    /// `config` gets the folder's path, and the owner that the test may give to files.
    fn new(config: impl Fn(&str, &str) -> Value) -> Self {
        let root = tempfile::tempdir().unwrap();
        let metadata = root.path().metadata().unwrap();
        let config = config(root.path().to_str().unwrap(), &format!("{}:{}", metadata.uid(), metadata.gid()));
        let archive = scripts(data(&config).as_bytes(), &INSTANCE).unwrap().files.to_tar().unwrap();
        tar::Archive::new(archive.as_slice()).unpack(root.path()).unwrap();
        Self(root)
    }

    fn path(&self, path: &str) -> std::path::PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn bootstrap(&self, timeout: &str) -> Outcome {
        let status =
            Command::new("sh").arg(self.path(FOLDER).join("run.sh")).args(["noon", timeout]).status();
        assert!(status.unwrap().success());
        Outcome::read(Some(&self.read(&format!("{FOLDER}/state"))), "noon")
    }
}

fn gzip(content: &[u8]) -> String {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, content).unwrap();
    BASE64_STANDARD.encode(packed.finish().unwrap())
}

fn fitted(path: &str, documents: &[Value], systemd: bool) -> Vec<Value> {
    let content = documents.iter().map(|document| format!("---\n{document}\n")).collect::<String>().into();
    let mut file = File { path: path.into(), content, owner: String::new(), mode: 0, append: false };
    kubeadm::fit_to_container(&mut file, &Instance { systemd, ..INSTANCE }).unwrap();
    yaml::parse_all(str::from_utf8(&file.content).unwrap()).unwrap()
}

#[test]
fn files_arrive_unchanged_with_their_modes() {
    let (name, text) = ("it's $(a) \"file\"", "'$HOME' `x`\n\"é\"\\\n");
    let node = Node::new(|root, owner| {
        json!({"write_files": [
            {"path": format!("{root}/new/{name}"), "owner": owner, "content": text, "permissions": "0750"},
            {"path": format!("{root}/log"), "owner": owner, "encoding": "base64", "content": "b25l"},
            {"path": format!("{root}/log"), "owner": owner, "encoding": "gzip+base64", "content": gzip(b" two"), "append": true},
        ]})
    });
    assert_eq!(node.bootstrap("60"), Outcome::Succeeded);
    assert_eq!(node.read(&format!("new/{name}")), text);
    assert_eq!(node.read("log"), "one two");
    let mode = |path: &str| node.path(path).metadata().unwrap().permissions().mode() & 0o7777;
    assert_eq!((mode(&format!("new/{name}")), mode("log")), (0o750, 0o644));
}

#[test]
fn steps_run_once_in_cloud_inits_order_and_commands_share_a_shell() {
    let node = Node::new(|root, owner| {
        json!({
            "runcmd": [format!("cd {root} && export WHO={{{{ v1.local_hostname }}}}"), "echo $WHO >>log # comment",
                       ["sh", "-c", "echo \"$0\" >>log", "a 'b' $WHO"]],
            "write_files": [{"path": format!("{root}/log"), "owner": owner, "content": "file\n", "append": true}],
            "bootcmd": [format!("echo boot >>{root}/log")],
        })
    });
    for _ in 0..2 {
        assert_eq!(node.bootstrap("60"), Outcome::Succeeded);
        assert_eq!(node.read("log"), "boot\nfile\nweb-0\na 'b' $WHO\n");
    }
}

#[test]
fn the_first_failure_ends_the_bootstrap_and_its_output_is_kept() {
    let node =
        Node::new(|_, _| json!({"runcmd": ["true", "echo no route >&2; (exit 7) && echo ok", "echo later"]}));
    let output = "no route\nruncmd command 2 exited with status 7".to_owned();
    assert_eq!(node.bootstrap("60"), Outcome::Failed { timed_out: false, output });
}

#[test]
fn a_bootstrap_that_takes_too_long_is_stopped() {
    let node = Node::new(|_, _| json!({"runcmd": ["sleep 600"]}));
    assert!(matches!(node.bootstrap("0.1"), Outcome::Failed { timed_out: true, .. }));
}

#[test]
fn a_restart_of_the_container_interrupts_only_a_running_bootstrap() {
    assert_eq!(Outcome::read(None, "noon"), Outcome::NotStarted);
    assert_eq!(Outcome::read(Some(""), "noon"), Outcome::Running);
    assert_eq!(Outcome::read(Some("v1 started noon\n"), "noon"), Outcome::Running);
    assert_eq!(Outcome::read(Some("v1 started noon\n"), "dusk"), Outcome::Interrupted);
    assert_eq!(Outcome::read(Some("v1 exited 0\n"), "dusk"), Outcome::Succeeded);
}

#[test]
fn modules_that_cannot_apply_are_named() {
    let config =
        json!({"users": [{"name": "ann"}], "ntp": {"enabled": true}, "runcmd": ["true"], "mounts": null});
    assert_eq!(scripts(data(&config).as_bytes(), &INSTANCE).unwrap().skipped, ["ntp", "users"]);
}

#[test]
fn bad_data_is_refused_without_being_quoted() {
    let file = |file: Value| data(&json!({"write_files": [file]}));
    let bomb = BASE64_STANDARD.encode(BASE64_STANDARD.decode(gzip(&[0; 1 << 20])).unwrap().repeat(65));
    for (data, message) in [
        (r#"{"ignition": "SECRET"}"#.to_owned(), "it is not cloud-config text"),
        (data(&json!({"runcmd": "SECRET"})), "its runcmd is not in the form"),
        (
            file(json!({"path": "/a", "encoding": "base64", "content": "SECRET!"})),
            "the file /a is not valid base64",
        ),
        (file(json!({"path": "/a", "permissions": "rwx"})), "the file /a has permissions that are not octal"),
        (
            file(json!({"path": "/a", "encoding": "gz+b64", "content": bomb})),
            "the file /a takes the files over 64 MiB",
        ),
        (
            file(json!({"path": "/run/kubeadm/kubeadm.yaml", "content": "SECRET"})),
            "the file /run/kubeadm/kubeadm.yaml is not",
        ),
    ] {
        let error = scripts(data.as_bytes(), &INSTANCE).unwrap_err().to_string();
        assert!(error.starts_with(message) && !error.contains("SECRET"), "{error}");
    }
}

#[test]
fn kubeadm_gets_our_provider_id_and_keeps_the_users_other_flags() {
    let flags = [("provider-id", "mine"), ("cloud-provider", "external"), ("fail-swap-on", "true")];
    let node = json!({"kubeletExtraArgs": flags.map(|(name, value)| json!({"name": name, "value": value})),
                      "ignorePreflightErrors": ["all"]});
    let join = json!({"kind": "JoinConfiguration", "nodeRegistration": node});
    let documents = fitted("/run/kubeadm/kubeadm-join-config.yaml", &[join], true);
    let [join] = documents.as_slice() else { panic!("{documents:?}") };
    let values = |name: &str| -> Vec<_> {
        let flags = join["nodeRegistration"]["kubeletExtraArgs"].as_array().unwrap().iter();
        flags.filter(|flag| flag["name"] == name).map(|flag| flag["value"].as_str().unwrap()).collect()
    };
    assert_eq!(values("provider-id"), [INSTANCE.provider_id]);
    assert_eq!(values("fail-swap-on"), ["true"]);
    assert_eq!(values("cgroup-root"), ["/kubelet"]);
    assert!(values("cloud-provider").is_empty());
    assert_eq!(join["nodeRegistration"]["ignorePreflightErrors"], json!(["all"]));
}

#[test]
fn kube_proxy_is_kept_from_the_hosts_conntrack_table() {
    let init = json!({"kind": "InitConfiguration"});
    let proxy = json!({"kind": "KubeProxyConfiguration", "mode": "iptables"});
    for documents in [&[init.clone()][..], &[init, proxy]] {
        let documents = fitted("/run/kubeadm/kubeadm.yaml", documents, false);
        assert_eq!(documents.len(), 2);
        assert_eq!(documents[1]["conntrack"]["maxPerCore"], 0);
    }
}
