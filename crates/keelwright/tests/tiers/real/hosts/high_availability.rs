//! Three control planes behind a virtual IP, and a worker.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use keelwright_harness::{wait_for, wait_for_value};

use super::lab::{HostLab, NEW, OLD};
use crate::real::{docker, items, name};

/// Spaces the writes and the disturbances out, so that the nodes keep some processor time.
const WRITE_INTERVAL: Duration = Duration::from_secs(2);
const DISTURBANCE_INTERVAL: Duration = Duration::from_secs(50);

#[test]
#[ignore = "long, real"]
fn three_hosts_survive_the_loss_of_one_and_a_disturbed_upgrade_in_place() {
    let lab = HostLab::start(4, &[OLD, NEW]);
    let began = Instant::now();
    lab.add(1..=3);
    lab.up(&lab.manifest(3, 0, OLD)).ok();
    eprintln!("Three control planes took {:.0?}.", began.elapsed());
    lab.fetch_kubeconfig();
    lab.add([4]);
    lab.up(&lab.manifest(3, 1, OLD)).ok();
    assert_eq!(lab.versions(), [OLD; 4]);
    lab.pods_reach_a_service();

    the_address_moves(&lab);
    an_upgrade_loses_no_write(&lab);
    lab.pods_reach_a_service();
}

fn the_address_moves(lab: &HostLab) {
    let holders = |hosts: Vec<usize>| {
        Vec::from_iter(hosts.into_iter().filter(|host| lab.on(*host, "ip -4 address").ok().contains(".250/")))
    };
    let [holder] = holders(vec![1, 2, 3])[..] else { panic!("not exactly one host holds the address") };
    let began = Instant::now();
    docker::run("kill").arg(lab.container(holder)).ok();
    let others = Vec::from_iter((1..=3).filter(|host| *host != holder));
    let successor = wait_for_value("another holder", || holders(others.clone()).pop());
    // An attempt to resolve its own address is its announcement. Without one, clients wait out their ARP caches.
    let lease = "kubectl --kubeconfig /etc/kubernetes/admin.conf get lease -n kube-system keelwright-virtual-ip -o yaml";
    let taken = lab.on(successor, lease).ok();
    wait_for("the Lease to be renewed", || lab.on(successor, lease).ok() != taken);
    let entry = lab.on(successor, "ip -4 neighbour | grep -F '.250 '").ok();
    assert!(!entry.contains("lladdr"), "{entry}");
    wait_for("the API to answer", || lab.kubectl("get nodes --request-timeout 1s").succeeds());
    eprintln!("The API answered again after {:.1?}.", began.elapsed());
    docker::run("start").arg(lab.container(holder)).ok();
    wait_for("the host to be back", || {
        lab.on(holder, "systemctl is-active keelwright-virtual-ip").succeeds()
    });
    lab.up(&lab.manifest(3, 1, OLD)).ok();
    assert_eq!(holders(vec![1, 2, 3]).len(), 1);
}

fn an_upgrade_loses_no_write(lab: &HostLab) {
    let (machines, manifest) = (lab.machine_uids(), lab.manifest(3, 1, NEW));
    let preview = lab.plane.keelwright("plan -f - -o json").stdin(&manifest).json();
    assert_eq!([&preview["summary"]["machinesUpdated"], &preview["summary"]["machinesReplaced"]], [4, 0]);

    let runtime = || lab.on(4, "systemctl show --property MainPID containerd").ok();
    let runtime_before = runtime();
    let (is_over, began) = (&AtomicBool::new(false), Instant::now());
    let (outcome, acknowledged, disturbances) = thread::scope(|scope| {
        let rounds = |interval| {
            (0..).inspect(move |_| thread::sleep(interval)).take_while(|_| !is_over.load(Ordering::Relaxed))
        };
        let writer = scope.spawn(move || {
            let names = rounds(WRITE_INTERVAL).map(|round: usize| format!("write-{round}"));
            let is_stored =
                |name: &String| lab.kubectl("create configmap --request-timeout 5s").arg(name).succeeds();
            BTreeSet::from_iter(names.filter(is_stored))
        });
        let disturb = |round: usize| match round % 2 {
            0 => (1..=4).for_each(|host| lab.cut_ssh(host)),
            _ => lab.plane.crash("controllers"),
        };
        let disturber =
            scope.spawn(move || rounds(DISTURBANCE_INTERVAL).map(disturb).fold(0, |count, ()| count + 1));
        let outcome = lab.up(&manifest).output();
        is_over.store(true, Ordering::Relaxed);
        (outcome, writer.join().unwrap(), disturber.join().unwrap())
    });
    assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
    eprintln!(
        "The upgrade took {:.0?}, with {} writes and {disturbances} disturbances.",
        began.elapsed(),
        acknowledged.len()
    );

    assert_eq!((lab.machine_uids(), lab.versions()), (machines, vec![NEW.to_owned(); 4]));
    assert_eq!(runtime(), runtime_before);
    let stored = BTreeSet::from_iter(items(lab.kubectl("get configmaps -o json").json()).iter().map(name));
    assert!(!acknowledged.is_empty() && disturbances >= 2);
    assert_eq!(&acknowledged - &stored, BTreeSet::new());
    for host in 1..=4 {
        // The bootstrap was step 1.
        let steps = lab.on(host, "ls /var/lib/keelwright/steps").ok();
        assert_eq!(steps.lines().last(), Some("2"), "host {host} has repeated a step");
    }
}
