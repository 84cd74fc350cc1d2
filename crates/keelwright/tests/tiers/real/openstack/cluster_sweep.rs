//! The long tier: one life of a cluster for each fault, in which that fault strikes every mutating request the first
//! time that it is sent. That is as complete as a life for each request, and the lab is too slow for those.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Child;
use std::sync::{Arc, Mutex};

use keelwright_harness::TestPlane;

use super::in_lab;
use super::proxy::{Fate, Request};
use super::scene::{Scene, shape};

const BASTION: &str =
    "  bastion: {spec: {flavor: {filter: {name: m1.small}}, image: {filter: {name: node}}}}\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Failure,
    LostReply,
    /// The controllers die as the request leaves them, and it never arrives.
    CrashBefore,
    /// They die, and the request is carried out while their successors start.
    CrashDuring,
}

#[derive(Debug)]
struct Life {
    /// How many resources of each kind the settled cluster had.
    counts: BTreeMap<&'static str, usize>,
    /// How many different requests of each shape were sent, and so struck.
    requests: BTreeMap<String, usize>,
}

#[test]
#[ignore = "long, real"]
fn with_every_request_struck_creation_converges_to_the_same_inventory_and_deletion_to_none() {
    in_lab(|| {
        // A life spends most of its time waiting out unanswered creates, so they run side by side.
        let faults = [Fault::Failure, Fault::LostReply, Fault::CrashBefore, Fault::CrashDuring];
        let undisturbed = life(Fault::None);
        let lives = faults.map(|fault| (fault, std::thread::spawn(move || life(fault))));
        for kind in ["floatingips", "servers"] {
            assert_eq!(undisturbed.counts[kind], 2, "{kind}");
        }
        for (fault, disturbed) in lives.map(|(fault, life)| (fault, life.join())) {
            let disturbed = disturbed.unwrap();
            assert_eq!(disturbed.counts, undisturbed.counts, "{fault:?}");
            for (shape, count) in &undisturbed.requests {
                assert!(
                    disturbed.requests.get(shape) >= Some(count),
                    "{fault:?} missed a {shape}: {disturbed:#?}"
                );
            }
        }
    });
}

fn life(fault: Fault) -> Life {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    let scene = Scene::on(plane);
    let before = scene.project.inventory();
    let (controllers, struck) = (Controllers::default(), Arc::new(Mutex::new(Vec::<Request>::new())));
    let (process, seen) = (controllers.0.clone(), struck.clone());
    scene.project.proxy.strike(move |request| {
        let mut seen = seen.lock().unwrap();
        if !request.is_mutating() || seen.iter().any(|other| other.intent() == request.intent()) {
            return Fate::Passes;
        }
        seen.push(request.clone());
        if matches!(fault, Fault::CrashBefore | Fault::CrashDuring) {
            stop(&process);
        }
        match fault {
            Fault::None => Fate::Passes,
            Fault::Failure | Fault::CrashBefore => Fate::fails(500),
            Fault::LostReply | Fault::CrashDuring => Fate::LosesReply,
        }
    });
    let follow = |what: &str, is_done: &dyn Fn() -> bool| {
        scene.follow(&format!("{what}, under {fault:?}"), || {
            controllers.keep_running(&scene.plane);
            is_done()
        });
    };

    let example = scene.example();
    scene.plane.apply(&example.replace("  identityRef:\n", &format!("{BASTION}  identityRef:\n")));
    let has_bastion =
        || scene.plane.get("openstackcluster demo")["status"]["bastion"]["floatingIP"].is_string();
    follow("the cluster", &|| scene.has_first_machines() && has_bastion());
    let counts = scene.counts();
    scene.start_deleting();
    follow("the cluster to be gone", &|| scene.is_empty());
    assert_eq!(scene.project.inventory(), before, "{fault:?}");

    let mut requests = BTreeMap::new();
    struck.lock().unwrap().iter().for_each(|request| *requests.entry(shape(request)).or_default() += 1);
    eprintln!("{fault:?}: {} requests", requests.values().sum::<usize>());
    Life { counts, requests }
}

/// Run by the test, since a plane's supervisor slows down on a child that keeps dying.
#[derive(Default)]
struct Controllers(Arc<Mutex<Option<Child>>>);

impl Controllers {
    fn keep_running(&self, plane: &TestPlane) {
        self.0.lock().unwrap().get_or_insert_with(|| {
            let log =
                File::options().create(true).append(true).open(plane.home().join("logs/swept.log")).unwrap();
            plane
                .keelwright("run --no-leader-election --controllers fleet,kubeadm,openstack")
                .0
                .stderr(log)
                .spawn()
                .unwrap()
        });
    }
}

fn stop(process: &Mutex<Option<Child>>) {
    if let Some(mut child) = process.lock().unwrap().take() {
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

impl Drop for Controllers {
    fn drop(&mut self) {
        stop(&self.0);
    }
}
