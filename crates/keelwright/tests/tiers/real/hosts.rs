//! Clusters on the containers of `tools/host-lab`, which have real systemd and sshd.

mod high_availability;
mod import;
mod lab;

use keelwright_harness::{wait_for, wait_for_value};
use keelwright_manifest::yaml;
use serde_json::json;

use self::lab::{HostLab, NEW};
use super::{condition, items};

const AWKWARD_PATH: &str = "/etc/it's \"here\"/$(touch pwned)\n`x`";
/// What the machine has from before, and must have afterwards.
const USERS_OWN: &str = r"mkdir -p /etc/kubernetes /var/lib/cni/networks/podman /var/lib/containerd /usr/local/bin
    echo mine | tee /etc/kubernetes/audit.yaml /var/lib/cni/networks/podman/x /etc/{mine,edited}.conf /usr/local/bin/minikube
    iptables -P FORWARD DROP && iptables -t nat -N CNI-mine
    chmod +x /usr/local/bin/minikube && ln -s minikube /usr/local/bin/kubectl
    systemd-run --unit mine --slice docker-kind-kubepods sleep infinity
    printf '# Ren\xe9\n' >>/home/admin/.ssh/authorized_keys
    echo 'export LANG=C.UTF-8' >/home/admin/.bashrc";
/// A folder that Keelwright creates, and the bootstrap mounts a disk on.
const DISK: &str = "/opt/containerd";
const AWKWARD_TEXT: &str = "'; touch /pwned #\n\"$HOME\" \\n\nEND\n";

#[test]
#[ignore = "real"]
fn one_host_becomes_a_cluster_and_is_clean_afterwards() {
    let lab = HostLab::start(2, &[NEW]);
    unfit_machines_are_refused_unchanged(&lab);
    lab.on(1, USERS_OWN).ok();
    let (host, bastion) = (lab.login(1), lab.login(2));
    lab.shell(&format!("keelwright host add {host} --bastion {bastion} -i \"$HOST_LAB_KEY\"")).ok();
    let before = lab.files(1);

    lab.up(&lab.manifest(3, 0, NEW)).fails_with(&["needs 3 Hosts, and 1 is available"]);
    lab.plane.keelwright("delete cluster east --yes").ok();
    a_broadcast_address_is_no_virtual_ip(&lab);
    lab.shell(&format!("keelwright host add {host} --name twin -i \"$HOST_LAB_KEY\""))
        .fails_with(&["is Host node1 already"]);
    assert_eq!(lab.files(1), before);

    let mut objects = yaml::parse_all(&lab.manifest(1, 0, NEW)).unwrap();
    let control_plane = objects.iter_mut().find(|object| object["kind"] == "KubeadmControlPlane").unwrap();
    let config = &mut control_plane["spec"]["kubeadmConfigSpec"];
    for role in ["initConfiguration", "joinConfiguration"] {
        config[role] = json!({ "nodeRegistration": { "taints": [] } });
    }
    config["files"] = json!([{ "path": AWKWARD_PATH, "content": AWKWARD_TEXT }, { "path": "/etc/mine.conf", "content": "theirs" },
        { "path": "/etc/edited.conf", "content": "theirs" }]);
    config["preKubeadmCommands"] =
        json!([format!("mkdir -p {DISK} && mount -t tmpfs disk {DISK} && mkdir {DISK}/lost+found")]);
    lab.up(&json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string()).ok();
    lab.fetch_kubeconfig();
    assert_eq!(lab.on(1, "cat \"$0\"").arg(AWKWARD_PATH).ok(), AWKWARD_TEXT);
    assert_eq!(lab.on(1, "find / -xdev -name pwned").ok(), "");
    lab.pods_reach_a_service();

    a_changed_host_key_stops_all_work_on_the_host(&lab);
    lab.on(1, "echo edited >/etc/edited.conf").ok();
    lab.plane.keelwright("delete cluster east --yes").ok();
    wait_for("the Host to be available", || lab.plane.get("host node1")["status"]["phase"] == "Available");
    assert_eq!(lab.on(1, "cat /proc/[0-9]*/comm | grep -E 'kube|etcd|containerd|pause' || true").ok(), "");
    assert_eq!(
        lab.on(1, "cat /etc/edited.conf{,.before-keelwright}; rm /etc/edited.conf.*").ok(),
        "edited\nmine\n"
    );
    let rules = lab.on(1, "iptables-save").ok();
    assert!(
        rules.contains(":CNI-mine") && !rules.contains("KUBE-") && !rules.contains("keelwright"),
        "{rules}"
    );
    assert_eq!(lab.files(1), before);
    let own =
        "cat /etc/kubernetes/audit.yaml /etc/mine.conf /usr/local/bin/kubectl; systemctl is-active mine";
    assert_eq!(lab.on(1, own).ok(), "mine\nmine\nmine\nactive\n");

    lab.shell(&format!("keelwright host add {host} --name node1 -i \"$HOST_LAB_KEY\"")).ok();
    assert!(lab.plane.get("host node1")["spec"]["bastion"].is_null());
    lab.plane.keelwright("release cluster east --yes").fails_with(&["does not exist"]);
    lab.on(1, "chmod 400 /home/admin/.ssh/authorized_keys").ok();
    lab.plane.keelwright("host remove node1 --yes").ok();
    let keys = lab.on(1, "cat /home/admin/.ssh/authorized_keys").ok();
    assert!(keys.contains("# Ren") && !keys.contains("keelwright"), "{keys}");
    wait_for("the key's Secret to go", || items(lab.plane.get("secrets")).is_empty());
}

#[test]
#[ignore = "long, real"]
fn the_commands_of_the_guide_to_hosts_run() {
    let _turn = super::docker::turn();
    crate::manual::follow(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/own-machines.md").as_ref());
}

fn unfit_machines_are_refused_unchanged(lab: &HostLab) {
    let (host, before) = (lab.login(1), lab.files(1));
    let add = |login: &str| lab.shell(&format!("keelwright host add {login} -i \"$HOST_LAB_KEY\""));
    let other = lab.plane.scratch("other-key");
    lab.shell("ssh-keygen -q -t ed25519 -N '' -f \"$0\"").arg(&other).ok();
    lab.shell(&format!("keelwright host add {host} -i \"$0\""))
        .arg(&other)
        .fails_with(&["does not accept the SSH key"]);
    add(&host.replace("admin", "guest")).fails_with(&["the user guest cannot run bash", "sudo"]);
    let known = format!("echo {} $(cat \"$0.pub\") >\"$0.known\"", lab.address(1));
    lab.shell(&format!(
        "{known}; keelwright host add {host} -i \"$HOST_LAB_KEY\" --yes --known-hosts \"$0.known\""
    ))
    .arg(&other)
    .fails_with(&["has the host key SHA256:", "known_hosts says"]);
    lab.on(1, "mount -t tmpfs -o size=1m full /var/lib").ok();
    add(host).fails_with(&["nothing was changed", "MiB free in /var/lib"]);
    lab.on(1, "umount /var/lib").ok();
    for (file, line, words) in [
        ("/etc/fstab", "/swapfile none swap sw 0 0", "swap, in use or in /etc/fstab"),
        ("/etc/containerd/config.toml", r#"disabled_plugins = ["cri"]"#, "containerd's CRI plugin"),
    ] {
        lab.on(1, "mkdir -p \"${0%/*}\" && cat >\"$0\"").arg(file).stdin(line).ok();
        add(host).fails_with(&[words]);
        lab.on(1, "rm \"$0\"").arg(file).ok();
    }
    lab.shell(&format!("unset SSH_AUTH_SOCK; keelwright host add {host}"))
        .fails_with(&["no key file is given, and there is no ssh-agent"]);
    assert_eq!((lab.files(1), items(lab.plane.get("hosts")).len()), (before, 0));
}

fn a_broadcast_address_is_no_virtual_ip(lab: &HostLab) {
    lab.plane.kubectl("apply -f -").stdin(&lab.manifest(1, 0, NEW).replace(".250", ".255")).ok();
    wait_for("the HostMachine to refuse the address", || {
        items(lab.plane.get("hostmachines")).iter().any(|machine| {
            condition(machine, "Waiting", "True").is_some_and(|why| why.contains("for broadcasts"))
        })
    });
    lab.plane.keelwright("delete cluster east --yes").ok();
}

fn a_changed_host_key_stops_all_work_on_the_host(lab: &HostLab) {
    let key = "/etc/ssh/ssh_host_ed25519_key";
    let change = |script: String| {
        lab.on(1, &format!("{script} && systemctl restart ssh")).ok();
        lab.cut_ssh(1);
        lab.plane.crash("controllers");
    };
    change(format!("mv {key} {key}.old && ssh-keygen -q -t ed25519 -N '' -f {key} && rm {key}.pub"));
    let why = wait_for_value("the Host to report it", || {
        condition(&lab.plane.get("host node1"), "Ready", "False").map(str::to_owned)
    });
    assert!(why.contains("has the host key SHA256:") && why.contains("Nothing is done on it"), "{why}");
    let machine = &items(lab.plane.get("machines"))[0];
    assert!(condition(machine, "Ready", "True").is_some(), "{machine}");
    change(format!("mv {key}.old {key}"));
}
