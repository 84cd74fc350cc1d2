//! Random edits to a control plane, good and bad, while the world fails at random.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelwright_api::cluster::Machine;
use keelwright_api::dev::DevMachine;
use keelwright_api::replicas;
use keelwright_object::ApiObject;
use keelwright_provider_dev::in_memory::SIMULATE;
use serde_json::json;

use super::control_plane::{HEALTH_CHECK, a_control_plane_of, change};
use super::failures::{BAD_STARTS, roll_onto};
use super::{cases, has_machines};
use crate::fault::Fault;
use crate::random::Random;
use crate::world::{Failure, repair};
use crate::{Lab, Scenario};

const EVENTS: usize = 7;
/// Between two events: within a join, between two joins, and beyond every patience.
const GAP_SECONDS: [u64; 6] = [1, 15, 33, 70, 200, 800];
/// The faults strike among this many first writes.
const WRITES: u64 = 120;
const OFF: &str = "powered-off";

#[test]
fn random_edits_under_random_failures_keep_the_quorum_and_a_good_machine_and_converge() -> Result<()> {
    for seed in cases(6, 300)? {
        let mut random = Random(seed);
        let (scenario, mut story) = scenario(&mut random);
        let faults = Fault::pair(*random.pick(&Failure::ALL), WRITES, &mut random);
        story.extend(faults.iter().map(Fault::to_string));
        let outcome = scenario.run(seed, &faults, None);
        outcome.with_context(|| {
            format!("{}\nRepeat with KEELWRIGHT_CASES={seed}..{}", story.join("; "), seed + 1)
        })?;
    }
    Ok(())
}

/// The quorum and promise 8 are checked in every scenario. The words are for the report of a failure.
fn scenario(random: &mut Random) -> (Scenario, Vec<String>) {
    let mut size = *random.pick(&[1, 3]);
    let has_health_check = random.below(2) == 0;
    let mut story = vec![format!("{size} Machines, health check: {has_health_check}")];
    let mut scenario = a_control_plane_of(size);
    if has_health_check {
        scenario = scenario.given(|lab| lab.create(HEALTH_CHECK));
    }
    for event in 0..EVENTS {
        let gap = Duration::from_secs(*random.pick(&GAP_SECONDS));
        let template = format!("edit-{event}");
        let (what, next) = match random.below(10) {
            0 | 1 => ("a good edit".to_owned(), scenario.later(gap, roll_onto(&template, None))),
            2..=5 => {
                let (fault, _) = *random.pick(&BAD_STARTS);
                (format!("an edit that {fault}"), scenario.later(gap, roll_onto(&template, Some(fault))))
            }
            6 | 7 => {
                size = *random.pick(&[1, 3, 5]);
                let surge = if size == 1 { 1 } else { random.below(2) };
                let spec = json!({ "replicas": size, "rollout": { "strategy": { "rollingUpdate": { "maxSurge": surge } } } });
                (format!("{size} replicas with a surge of {surge}"), scenario.later(gap, change(spec)))
            }
            8 => ("a host stops".to_owned(), scenario.later(gap, stop_a_spare_host)),
            _ => ("the hosts are back".to_owned(), scenario.later(gap, |lab| repair(lab, OFF))),
        };
        story.push(format!("after {gap:?} {what}"));
        scenario = next;
    }
    let [until_corrected, until_repaired] = [(); 2].map(|()| Duration::from_secs(*random.pick(&GAP_SECONDS)));
    let scenario = scenario
        .later(until_corrected, roll_onto("corrected", None))
        .later(until_repaired, |lab| repair(lab, OFF))
        .always(|lab| {
            ensure!(!good_members(lab)?.is_empty(), "promise 8: no good Machine is left");
            Ok(())
        })
        .with_any_turnover()
        .then(move |lab| {
            let is_up_to_date = |machine| replicas::is_true(machine, replicas::UP_TO_DATE);
            ensure!(lab.list::<Machine>()?.iter().all(is_up_to_date), "a Machine is outdated");
            has_machines(size, 0)(lab)
        });
    (scenario, story)
}

/// The etcd members whose machine runs, was made from a good template, and is not on its way out.
fn good_members(lab: &Lab) -> Result<Vec<String>> {
    let is_good = |name: &String| {
        let is_sound = |host: DevMachine| host.annotation(SIMULATE).is_none_or(|fault| fault == "etcd-slow");
        lab.get(name).is_ok_and(is_sound)
            && lab.get::<Machine>(name).is_ok_and(|machine| !machine.is_deleting())
    };
    Ok(lab.workload("lab")?.etcd_members().into_iter().map(|member| member.name).filter(is_good).collect())
}

/// The world itself takes neither the quorum nor the last good Machine.
fn stop_a_spare_host(lab: &Lab) -> Result<()> {
    let (members, good) = (lab.workload("lab")?.etcd_members(), good_members(lab)?);
    if members.iter().all(|member| member.is_alive) && members.len() >= 3 && good.len() >= 2 {
        lab.annotate::<DevMachine>(&good[0], SIMULATE, OFF)?;
    }
    Ok(())
}
