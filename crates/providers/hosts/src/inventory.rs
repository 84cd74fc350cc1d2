//! Each namespace's unclaimed Hosts, so that choosing one costs the same however many there are.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelwright_api::annotations::PAUSED;
use keelwright_api::condition_types::READY;
use keelwright_api::hosts::{Host, HostPhase};
use keelwright_api::replicas::counted;
use keelwright_api::selector;
use keelwright_engine::{Index, Wait};
use keelwright_object::{ApiObject, Object, Resource};

use crate::claim::Claim;
use crate::{checks, reasons};

/// How many unusable Hosts a message explains.
const EXPLAINED: usize = 3;

#[derive(Default)]
pub(crate) struct Inventory(BTreeMap<String, Namespace>);

#[derive(Default)]
pub(crate) struct Namespace {
    unclaimed: BTreeMap<String, Entry>,
    /// With the number of Hosts in each, claimed or not.
    failure_domains: BTreeMap<String, usize>,
}

#[derive(PartialEq)]
struct Entry {
    labels: BTreeMap<String, String>,
    failure_domain: Option<String>,
    fits_a_control_plane: bool,
    standing: Standing,
}

#[derive(PartialEq)]
enum Standing {
    Available,
    /// It is being checked or cleaned.
    Coming,
    /// With a sentence that says why.
    Unusable(String),
}

#[derive(Hash)]
pub(crate) enum Topic {
    Unclaimed(String),
    FailureDomains(String),
}

/// What a HostMachine needs.
pub(crate) struct Demand<'a> {
    pub(crate) selector: Option<&'a LabelSelector>,
    pub(crate) failure_domain: Option<&'a str>,
    pub(crate) is_control_plane: bool,
    /// The one that it has chosen before.
    pub(crate) preferred: Option<&'a str>,
}

impl Entry {
    fn of(host: &Host) -> Option<Self> {
        let claim = Claim::of(host);
        if host.is_deleting() || claim.as_ref().is_some_and(|claim| !claim.released) {
            return None;
        }
        let status = host.status.clone().unwrap_or_default();
        let is_current = status.observed_generation == host.metadata.generation;
        let standing = match (status.phase, status.conditions.get(READY)) {
            _ if host.annotation(PAUSED).is_some() => Standing::Unusable("It is paused".into()),
            (_, Some(ready)) if is_current && !ready.is_true() => Standing::Unusable(ready.message.clone()),
            (Some(HostPhase::Available), Some(_)) if is_current && claim.is_none() => Standing::Available,
            _ => Standing::Coming,
        };
        let (cpus, memory) = (status.cpus.unwrap_or(0), status.memory_mib.unwrap_or(0));
        Some(Self {
            labels: host.metadata.labels.clone().unwrap_or_default(),
            failure_domain: host.spec.failure_domain.clone(),
            fits_a_control_plane: checks::fits_a_control_plane(&host.spec, cpus, memory),
            standing,
        })
    }
}

impl Index for Inventory {
    type Topic = Topic;

    fn kinds() -> Vec<Resource> {
        vec![Resource::of::<Host>()]
    }

    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Topic> {
        let Some(key) = old.or(new).map(ApiObject::key) else { return Vec::new() };
        let namespace = self.0.entry(key.namespace.clone()).or_default();
        let mut topics = Vec::new();
        let entry = new.and_then(|host| Entry::of(&host.parse().ok()?));
        let before = namespace.unclaimed.remove(&key.name);
        // Nobody who waits is helped by a Host that has been claimed.
        let was_claimed =
            entry.is_none() && before.as_ref().is_some_and(|it| it.standing == Standing::Available);
        if before != entry && !was_claimed {
            topics.push(Topic::Unclaimed(key.namespace.clone()));
        }
        namespace.unclaimed.extend(entry.map(|entry| (key.name, entry)));

        let [from, to] = [old, new].map(|host| host?.field::<String>("/spec/failureDomain"));
        if from != to {
            let domains = &mut namespace.failure_domains;
            if let Some(count) = from.and_then(|domain| domains.get_mut(&domain)) {
                *count -= 1;
            }
            if let Some(domain) = to {
                *domains.entry(domain).or_default() += 1;
            }
            domains.retain(|_, count| *count > 0);
            topics.push(Topic::FailureDomains(key.namespace));
        }
        topics
    }
}

impl Inventory {
    pub(crate) fn of(&self, namespace: &str) -> &Namespace {
        static EMPTY: Namespace = Namespace { unclaimed: BTreeMap::new(), failure_domains: BTreeMap::new() };
        self.0.get(namespace).unwrap_or(&EMPTY)
    }
}

impl Namespace {
    pub(crate) fn failure_domains(&self) -> BTreeSet<String> {
        self.failure_domains.keys().cloned().collect()
    }

    /// The name of a Host. A control plane spreads over the failure domains as far as their Hosts last.
    pub(crate) fn choose(&self, demand: &Demand) -> Result<String, Wait> {
        let is_selected =
            |entry: &Entry| demand.selector.is_none_or(|wanted| selector::matches(wanted, &entry.labels));
        let is_in_domain = |entry: &Entry| {
            demand.failure_domain.is_none_or(|name| entry.failure_domain.as_deref() == Some(name))
        };
        let is_candidate =
            |entry: &Entry| is_selected(entry) && (demand.is_control_plane || is_in_domain(entry));
        let preferred = demand.preferred.and_then(|name| self.unclaimed.get_key_value(name));
        let mut available = preferred.into_iter().chain(&self.unclaimed).filter(|(_, entry)| {
            entry.standing == Standing::Available
                && is_candidate(entry)
                && (entry.fits_a_control_plane || !demand.is_control_plane)
        });
        if let Some((name, _)) =
            available.clone().find(|(_, entry)| is_in_domain(entry)).or_else(|| available.next())
        {
            return Ok(name.clone());
        }
        let needs = [
            demand
                .selector
                .filter(|wanted| !selector::is_empty(wanted))
                .map(|wanted| format!(" with the labels {}", selector::to_query(wanted))),
            demand
                .failure_domain
                .filter(|_| !demand.is_control_plane)
                .map(|name| format!(" in the failure domain {name}")),
            demand
                .is_control_plane
                .then(|| " with the 2 processors and 1700 MiB of a control plane".to_owned()),
        ];
        Err(self.shortage(
            &format!("No Host{} is available", String::from_iter(needs.into_iter().flatten())),
            is_candidate,
        ))
    }

    pub(crate) fn require(&self, wanted: usize) -> Result<(), Wait> {
        let available = self.unclaimed.values().filter(|entry| entry.standing == Standing::Available).count();
        if available >= wanted {
            return Ok(());
        }
        let verb = if available == 1 { "is" } else { "are" };
        Err(self.shortage(
            &format!("The cluster needs {}, and {available} {verb} available", counted(wanted, "Host")),
            |_| true,
        ))
    }

    fn shortage(&self, headline: &str, matters: impl Fn(&Entry) -> bool) -> Wait {
        let entries = self.unclaimed.iter().filter(|(_, entry)| matters(entry));
        if let Some((name, _)) = entries.clone().find(|(_, entry)| entry.standing == Standing::Coming) {
            return Wait::new(reasons::WAITING_FOR_HOST, format!("Host {name} is being checked or cleaned"));
        }
        let unusable = entries.filter_map(|(name, entry)| match &entry.standing {
            Standing::Unusable(why) => {
                Some(format!(". Host {name}: {}", why.lines().next().unwrap_or_default()))
            }
            _ => None,
        });
        let unusable: String = unusable.take(EXPLAINED).collect();
        Wait::new(reasons::TOO_FEW_HOSTS, format!("{headline}; `keelwright host add` adds more{unusable}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn host(name: &str, domain: &str, cpus: i64, ready: &str) -> Object {
        let ssh = json!({ "address": name, "user": "a", "hostKey": "a a" });
        let condition = json!({ "type": READY, "status": ready, "reason": "R", "message": "It has swap" });
        let host = json!({
            "metadata": { "name": name, "namespace": "ns", "generation": 1, "labels": { "rack": domain } },
            "spec": { "ssh": ssh, "sshKeySecretName": "key", "failureDomain": domain },
            "status": { "phase": "Available", "cpus": cpus, "memoryMiB": 4000, "observedGeneration": 1, "conditions": [condition] },
        });
        Object::from_json(Resource::of::<Host>(), host).unwrap()
    }

    #[test]
    fn a_worker_insists_on_its_failure_domain_and_a_control_plane_on_its_size() {
        let mut inventory = Inventory::default();
        for host in [
            host("a", "x", 1, "True"),
            host("b", "y", 2, "True"),
            host("c", "z", 2, "False"),
            host("d", "w", 2, "True"),
        ] {
            inventory.replace(None, Some(&host));
        }
        let choose = |domain, is_control_plane| {
            let demand =
                Demand { selector: None, failure_domain: Some(domain), is_control_plane, preferred: None };
            inventory.of("ns").choose(&demand).unwrap_or_else(|wait| wait.message)
        };
        assert_eq!([choose("x", false), choose("x", true), choose("w", true)], ["a", "b", "d"]);
        let expected = "No Host in the failure domain z is available; `keelwright host add` adds more. Host c: It has swap";
        assert_eq!(choose("z", false), expected);
        assert!(inventory.of("ns").require(3).is_ok() && inventory.of("other").require(1).is_err());
    }
}
