//! The promises, as checks on what a run has done so far.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::condition_types::PAUSED;
use keelwright_api::dev::DevMachine;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::Context;
use keelwright_object::{ApiObject, Key, Object, Resource};
use keelwright_provider_dev::in_memory::Simulation;
use keelwright_simulator::Host;
use serde_json::Value;

use crate::Lab;
use crate::holders::{Holders, ledger_matches_claims};
use crate::replacements::Replacements;
use crate::wire::Passing;

/// What a run did and left, in terms that no fault may change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) machines_created: usize,
    pub(crate) machines_deleted: usize,
    pub(crate) hosts_ever: usize,
    pub(crate) hosts_left: usize,
    /// In Docker and OpenStack.
    pub(crate) resources_ever: usize,
    pub(crate) resources_left: Vec<String>,
    pub(crate) objects_left: BTreeMap<String, usize>,
}

#[derive(Default)]
pub(crate) struct Auditor {
    /// The tally of the undisturbed run.
    pub(crate) budget: Option<Tally>,
    /// While objects are arriving, the infrastructure runs machines that the management cluster lacks.
    pub(crate) is_restoring: bool,
    pub(crate) may_lose_quorum: bool,
    /// The objects once a pause has had time to be noticed.
    paused: Option<BTreeMap<(Resource, Key), Object>>,
    names: BTreeSet<Key>,
    created: BTreeSet<Key>,
    deleted: BTreeSet<Key>,
    hosts: BTreeSet<String>,
    /// The simulations whose Cluster was seen deleting. A move's copy of it is not, until after the commit.
    doomed: BTreeSet<String>,
    key_pairs: BTreeMap<String, Value>,
    holders: Holders,
    replacements: Replacements,
    /// The identities of the hosts that a restored backup is too old to know.
    pub(crate) orphans: BTreeSet<String>,
}

impl Auditor {
    pub(crate) fn freeze(&mut self, lab: &Lab) {
        self.paused = Some(
            lab.objects()
                .into_iter()
                .map(|object| ((object.resource(), object.key()), without_pause(object)))
                .collect(),
        );
    }

    pub(crate) fn count_machines_from_here(&mut self) {
        self.created.clear();
        self.deleted.clear();
    }

    pub(crate) fn thaw(&mut self) {
        self.paused = None;
    }

    pub(crate) fn after_write(&mut self, lab: &Lab, write: &Passing) -> Result<()> {
        self.pause_means_pause(lab, write)?;
        self.machines_change_only_for_a_reason(write)?;
        self.replacements.after_write(lab, write)?;
        self.still_hold(lab)
    }

    /// The promises that concern the state, whoever wrote last.
    pub(crate) fn still_hold(&mut self, lab: &Lab) -> Result<()> {
        self.nothing_leaks(lab)?;
        self.key_pairs_stay(lab)?;
        self.holders.one_address_one_holder(lab)?;
        if self.may_lose_quorum { Ok(()) } else { quorum_holds(lab, &mut self.doomed) }
    }

    pub(crate) fn at_rest(&mut self, lab: &Lab) -> Result<Tally> {
        self.nothing_leaks(lab)?;
        ledger_matches_claims(lab)?;
        let mut objects_left = BTreeMap::new();
        for object in lab.objects() {
            *objects_left.entry(object.resource.kind.into_owned()).or_default() += 1;
        }
        let tally = Tally {
            machines_created: self.created.len(),
            machines_deleted: self.deleted.len(),
            hosts_ever: self.hosts.len(),
            hosts_left: lab.hosts().len(),
            resources_ever: lab.outside.made_ever(),
            resources_left: lab.outside.kinds(),
            objects_left,
        };
        let wanted = self.budget.as_ref().unwrap_or(&tally);
        ensure!(
            tally == *wanted,
            "promise 1: the run ended with {tally:?}, and without faults with {wanted:?}"
        );
        Ok(tally)
    }

    pub(crate) fn nothing_leaks(&mut self, lab: &Lab) -> Result<()> {
        nothing_leaks_outside(lab, self.is_restoring)?;
        let hosts = lab.hosts();
        let mut names = BTreeSet::new();
        for host in &hosts {
            ensure!(names.insert(&host.name), "promise 1: two machines run for {}", host.name);
        }
        if self.is_restoring {
            return Ok(());
        }
        // The machines of Hosts were there before, and are nobody's to remember.
        let is_made =
            |host: &Host| !self.orphans.contains(&host.identity) && !lab.outside.hosts.has(&host.name);
        for host in Vec::from_iter(hosts.into_iter().filter(is_made)) {
            if self.hosts.insert(host.identity.clone()) || lab.get::<DevMachine>(&host.name).is_err() {
                ensure!(
                    stored_identity(lab, &host.name).as_ref() == Some(&host.identity),
                    "promise 1: no object remembers the machine {}",
                    host.name
                );
            }
        }
        Ok(())
    }

    fn pause_means_pause(&self, lab: &Lab, write: &Passing) -> Result<()> {
        let Some(frozen) = &self.paused else { return Ok(()) };
        let now = lab
            .server
            .get_now(write.resource, &write.key)
            .map(|json| Object::from_json(write.resource.clone(), json))
            .transpose()?;
        let before = frozen.get(&(write.resource.clone(), write.key.clone()));
        let only_reports = !write.in_workload && now.map(without_pause).as_ref() == before;
        ensure!(
            only_reports,
            "promise 3: the Cluster is paused, yet: {} {} {}",
            write.verb,
            write.resource.kind,
            write.key
        );
        Ok(())
    }

    fn machines_change_only_for_a_reason(&mut self, write: &Passing) -> Result<()> {
        if !write.resource.is::<Machine>() {
            return Ok(());
        }
        match write.verb {
            "create" => ensure!(
                self.names.insert(write.key.clone()) && self.created.insert(write.key.clone()),
                "promise 1: the name {} was used twice",
                write.key
            ),
            "delete" => drop(self.deleted.insert(write.key.clone())),
            _ => {}
        }
        let is_within = |budget: &Tally| {
            self.created.len() <= budget.machines_created && self.deleted.len() <= budget.machines_deleted
        };
        ensure!(
            self.budget.as_ref().is_none_or(is_within),
            "promises 4 and 6: nobody asked to {} Machine {}",
            write.verb,
            write.key
        );
        Ok(())
    }

    fn key_pairs_stay(&mut self, lab: &Lab) -> Result<()> {
        for mut secret in lab.server.objects(&Resource::of::<Secret>()) {
            let name = secret["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            if Purpose::of_secret(&name).is_some() {
                let data = secret["data"].take();
                ensure!(
                    *self.key_pairs.entry(name.clone()).or_insert_with(|| data.clone()) == data,
                    "promise 4: the key pair {name} was minted anew"
                );
            }
        }
        Ok(())
    }
}

/// In Docker and OpenStack, nothing exists twice, and some object has stored the identity that each thing was made for.
fn nothing_leaks_outside(lab: &Lab, is_restoring: bool) -> Result<()> {
    let inventory = lab.outside.inventory();
    let mut seen = BTreeSet::new();
    for made in &inventory {
        ensure!(seen.insert(made), "promise 1: {made:?} exists twice");
    }
    if is_restoring || inventory.is_empty() {
        return Ok(());
    }
    let mut identities = lab.stored_identities();
    identities.extend(lab.peer().iter().flat_map(Lab::stored_identities));
    for made in inventory {
        ensure!(identities.contains(&made.identity), "promise 1: no object remembers {made:?}");
    }
    Ok(())
}

/// The identity that a restore would bring back, which is none if it rests on the UID alone.
fn stored_identity(lab: &Lab, name: &str) -> Option<String> {
    let mut machine = lab.get::<DevMachine>(name).or_else(|_| lab.peer()?.get(name)).ok()?;
    machine.metadata.uid = None;
    Some(Context::new(&machine, None, lab.clock.now()).identity)
}

fn quorum_holds(lab: &Lab, doomed: &mut BTreeSet<String>) -> Result<()> {
    for Simulation { key, cluster, identity, .. } in lab.world.simulations() {
        let members = cluster.etcd_members();
        let alive = members.iter().filter(|member| member.is_alive).count();
        let mut is_wanted = || {
            let Ok(cluster) = lab.get::<Cluster>(&key.name) else { return false };
            doomed.extend(cluster.is_deleting().then(|| identity.clone()));
            !doomed.contains(&identity)
        };
        ensure!(
            members.is_empty() || alive > members.len() / 2 || !is_wanted(),
            "promise 6: etcd has lost its quorum: {members:?}"
        );
    }
    Ok(())
}

fn without_pause(mut object: Object) -> Object {
    object.metadata.resource_version = None;
    let status = &mut object.body["status"];
    let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|condition| condition["type"] != PAUSED);
    status["conditions"] = conditions.into();
    object
}
