//! A preview names the Machines that the real controllers then delete, in their order.

mod edits;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_client::{Scope, Server, WatchEvent};
use keelwright_contract::owners;
use keelwright_object::{ApiObject, Object, Resource};
use keelwright_preview::{Edit, Preview, Rollout};
use parking_lot::Mutex;

use self::edits::{Shape, WatchEvents};
use crate::random::Random;
use crate::{Lab, Scenario};

/// Between previews the fleet comes to rest, so later ones meet paused and half-replaced workers.
const RANDOM_STEPS: usize = 2;

#[test]
fn the_machines_named_for_random_edits_to_a_plain_cluster_are_those_replaced() -> Result<()> {
    sweep(Shape::Plain)
}

#[test]
fn the_machines_named_for_random_edits_to_a_class_and_its_cluster_are_those_replaced() -> Result<()> {
    sweep(Shape::FromClass)
}

fn sweep(shape: Shape) -> Result<()> {
    let mut named = 0;
    for seed in super::cases(2, 150)? {
        named += case(shape, seed)
            .with_context(|| format!("Repeat with KEELWRIGHT_CASES={seed}..{}", seed + 1))?;
    }
    ensure!(named > 0, "no case deleted a Machine");
    Ok(())
}

/// Returns how many Machines the previews named.
fn case(shape: Shape, seed: u64) -> Result<usize> {
    let mut random = Random(seed);
    let manifest = shape.manifest(&mut random);
    let witness = Arc::new(Mutex::new(Witness { random, foreseen: None, seen: Seen::default(), named: 0 }));
    let mut scenario = Scenario::default().given({
        let witness = witness.clone();
        move |lab| {
            tokio::spawn(watch(lab.clone(), witness.clone()));
            lab.create(&manifest)
        }
    });
    // A preview assumes this. A class and its Cluster are two objects that change the same Machines.
    if matches!(shape, Shape::FromClass) {
        scenario = scenario.seeing_each_step_whole();
    }
    for step in 0..=RANDOM_STEPS {
        let witness = witness.clone();
        scenario = scenario.given(move |lab| {
            let mut witness = witness.lock();
            witness.compare(lab)?;
            let mut changes = WatchEvents::new(lab, shape, step);
            if step < RANDOM_STEPS {
                changes.at_random(&mut witness.random)?
            } else {
                changes.unblock()?
            }
            witness.preview_and_apply(lab, changes)
        });
    }
    let last = witness.clone();
    scenario.then(move |lab| last.lock().compare(lab)).holds()?;
    Ok(witness.lock().named)
}

struct Witness {
    random: Random,
    foreseen: Option<Foreseen>,
    seen: Seen,
    named: usize,
}

struct Foreseen {
    preview: Preview,
    /// The owner of each Machine that was there.
    owners: BTreeMap<String, String>,
}

/// The names of Machines since the last edit, in the order of events.
#[derive(Default)]
struct Seen {
    present: Vec<String>,
    deleted: Vec<String>,
}

async fn watch(lab: Lab, witness: Arc<Mutex<Witness>>) -> Result<()> {
    let resource = Resource::of::<Machine>();
    let mut changes = lab.server.watch(&resource, &Scope::default(), "").await?;
    while let Some(change) = changes.next().await {
        let (WatchEvent::Applied(json) | WatchEvent::Deleted(json)) = change? else { continue };
        let machine = Object::from_json(resource.clone(), json)?;
        let seen = &mut witness.lock().seen;
        let names = if machine.is_deleting() { &mut seen.deleted } else { &mut seen.present };
        if !names.iter().any(|name| name == machine.name()) {
            names.push(machine.name().to_owned());
        }
    }
    Ok(())
}

impl Witness {
    fn preview_and_apply(&mut self, lab: &Lab, changes: WatchEvents) -> Result<()> {
        let version = lab.server.version();
        let preview = preview(lab, changes.dry_run()?)?;
        ensure!(lab.server.version() == version, "the preview has written");
        let owner = |machine: &Machine| Some((machine.name().to_owned(), owners::controller(machine)?.name));
        let owners = lab.list::<Machine>()?.iter().filter_map(owner).collect();
        (self.foreseen, self.seen) = (Some(Foreseen { preview, owners }), Seen::default());
        changes.apply()
    }

    fn compare(&mut self, lab: &Lab) -> Result<()> {
        let Some(foreseen) = self.foreseen.take() else { return Ok(()) };
        let named = foreseen.check(&self.seen, lab);
        self.named +=
            named.with_context(|| format!("The preview: {}", serde_json::json!(foreseen.preview)))?;
        Ok(())
    }
}

impl Foreseen {
    fn check(&self, seen: &Seen, lab: &Lab) -> Result<usize> {
        let Preview { clusters, summary, .. } = &self.preview;
        let rollouts: Vec<&Rollout> = clusters.iter().flat_map(|cluster| &cluster.rollouts).collect();
        let named =
            Vec::from_iter(rollouts.iter().flat_map(|rollout| &rollout.machines).map(|one| &one.name));
        let (expected, found) = (self.by_owner(named.iter().copied()), self.by_owner(&seen.deleted));
        ensure!(expected == found, "the preview named {expected:?}, and the controllers deleted {found:?}");

        let interim: usize = rollouts.iter().map(|rollout| rollout.interim).sum();
        let expected = summary.machines_replaced + summary.machines_created + interim;
        let made = seen.present.iter().filter(|name| !self.owners.contains_key(*name)).count();
        ensure!(made == expected, "the preview counted {expected} new Machines, and there were {made}");
        if !clusters.is_empty() {
            let is_paused = lab.list::<Cluster>()?.iter().any(|cluster| cluster.spec.paused == Some(true));
            let is_waiting = is_paused || !lab.waits().is_empty();
            ensure!(is_waiting == (summary.clusters_waiting > 0), "the preview is wrong about waiting");
        }
        ensure!(
            clusters
                .iter()
                .flat_map(|one| &one.unforeseen)
                .all(|note| note.starts_with("MachineHealthCheck"))
        );
        Ok(named.len())
    }

    /// Control planes and sets work side by side, so only the order within each is determined.
    fn by_owner<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
    ) -> BTreeMap<&String, Vec<&'a String>> {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            self.owners.get(name).into_iter().for_each(|owner| grouped.entry(owner).or_default().push(name));
        }
        grouped
    }
}

/// On a thread of its own, while the lab's controllers and clock stand still.
fn preview(lab: &Lab, edits: Vec<Edit>) -> Result<Preview> {
    let (server, now) = (Arc::new(lab.server.clone()), lab.clock.now());
    let thread = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        Ok(runtime.block_on(keelwright_preview::preview(server, edits, now))?)
    });
    thread.join().map_err(|_| anyhow!("the preview panicked"))?
}
