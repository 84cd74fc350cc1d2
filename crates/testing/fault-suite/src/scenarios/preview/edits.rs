//! The edits that users make to a cluster, at random.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result};
use keelwright_api::annotations;
use keelwright_api::bootstrap::KubeadmConfigTemplate;
use keelwright_api::cluster::{Cluster, ClusterClass, Machine, MachineDeployment};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::DevMachineTemplate;
use keelwright_client::Part;
use keelwright_object::json::merge_patch;
use keelwright_object::{ApiObject, Key, Kind, Object, Resource};
use keelwright_preview::Edit;
use serde_json::{Value, json};

use crate::Lab;
use crate::lab::NAMESPACE;
use crate::random::Random;
use crate::scenarios::CLUSTER;

const CLASS: &str = include_str!("../../../../../../examples/class-in-memory.yaml");
const VERSIONS: [&str; 4] = ["v1.33.4", "v1.33.5", "v1.34.3", "v1.35.1"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Plain,
    FromClass,
}

impl Shape {
    pub(super) fn manifest(self, random: &mut Random) -> String {
        let control_planes = format!("replicas: {}", pick(random, &[1, 1, 3]));
        match self {
            Self::Plain => (CLUSTER.replace("v1.34.3", VERSIONS[0]).replace("replicas: 2", "replicas: 3"))
                .replace("replicas: 1", &control_planes),
            Self::FromClass => CLASS.replacen("replicas: 3", &control_planes, 1),
        }
    }
}

fn pick<T: Clone>(random: &mut Random, choices: &[T]) -> T {
    choices[random.below(choices.len() as u64) as usize].clone()
}

fn strategy(random: &mut Random) -> Value {
    let rolling = |surge: Value, unavailable: Value| json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } });
    let on_delete = json!({ "type": "OnDelete" });
    pick(
        random,
        &[
            on_delete,
            rolling(json!(0), json!(1)),
            rolling(json!(2), json!(1)),
            rolling(json!("100%"), json!(0)),
        ],
    )
}

fn next_version(version: &Value) -> Value {
    let place = VERSIONS.iter().position(|known| version == known).unwrap_or(0);
    VERSIONS.get(place + 1).map_or(version.clone(), |next| json!(next))
}

/// Objects as they are stored and as they are wanted, to be applied together.
pub(super) struct WatchEvents<'a> {
    lab: &'a Lab,
    shape: Shape,
    /// Makes this step's names and values differ from all earlier ones.
    mark: String,
    objects: BTreeMap<(Resource, Key), (Option<Value>, Value)>,
}

impl<'a> WatchEvents<'a> {
    pub(super) fn new(lab: &'a Lab, shape: Shape, step: usize) -> Self {
        Self { lab, shape, mark: format!("step-{step}"), objects: BTreeMap::new() }
    }

    pub(super) fn at_random(&mut self, random: &mut Random) -> Result<()> {
        (0..=random.below(4)).try_for_each(|_| match (random.below(12), self.shape) {
            (0, _) => self.mark_for_deletion(random),
            (_, Shape::FromClass) => self.edit_topology(random),
            (..=4, Shape::Plain) => self.edit_control_plane(random),
            (_, Shape::Plain) => self.edit_workers(random),
        })
    }

    /// Ends every wait that the other edits can cause.
    pub(super) fn unblock(&mut self) -> Result<()> {
        let rolling =
            json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } });
        if self.shape == Shape::FromClass {
            let cluster = &mut self.edit::<Cluster>("demo")?["spec"];
            cluster["paused"] = false.into();
            for workers in
                cluster["topology"]["workers"]["machineDeployments"].as_array_mut().into_iter().flatten()
            {
                workers["metadata"] = json!({ "labels": { "unblocked": "true" } });
                workers["rollout"]["strategy"] = rolling.clone();
            }
            return Ok(());
        }
        self.edit::<Cluster>("lab")?["spec"]["paused"] = false.into();
        let version = self.edit::<KubeadmControlPlane>("control-plane")?["spec"]["version"].clone();
        let workers = &mut self.edit::<MachineDeployment>("workers")?["spec"];
        (workers["paused"], workers["rollout"]["strategy"]) = (false.into(), rolling);
        workers["template"]["spec"]["version"] = version;
        Ok(())
    }

    fn mark_for_deletion(&mut self, random: &mut Random) -> Result<()> {
        let machine = pick(random, &self.lab.list::<Machine>()?);
        self.edit::<Machine>(machine.name())?["metadata"]["annotations"][annotations::DELETE_MACHINE] =
            "".into();
        Ok(())
    }

    fn edit_control_plane(&mut self, random: &mut Random) -> Result<()> {
        let (choice, mark, now) = (random.below(7), self.mark.clone(), self.now());
        if choice == 0 {
            self.add_machine_template();
        }
        let spec = &mut self.edit::<KubeadmControlPlane>("control-plane")?["spec"];
        match choice {
            0 => spec["machineTemplate"]["spec"]["infrastructureRef"]["name"] = mark.into(),
            1 => spec["replicas"] = pick(random, &[1, 3]).into(),
            2 => spec["kubeadmConfigSpec"]["preKubeadmCommands"] = json!([format!("echo {mark}")]),
            3 => spec["rollout"]["after"] = now,
            4 => spec["machineTemplate"]["metadata"]["labels"]["step"] = mark.into(),
            _ => {
                let stored = json!(self.lab.get::<KubeadmControlPlane>("control-plane")?);
                let version = next_version(&stored["spec"]["version"]);
                self.edit::<KubeadmControlPlane>("control-plane")?["spec"]["version"] = version.clone();
                if choice == 5 {
                    self.edit::<MachineDeployment>("workers")?["spec"]["template"]["spec"]["version"] =
                        version;
                }
            }
        }
        Ok(())
    }

    fn edit_workers(&mut self, random: &mut Random) -> Result<()> {
        let (choice, mark, now) = (random.below(14), self.mark.clone(), self.now());
        match choice {
            0 => self.add_machine_template(),
            1 => self.add::<KubeadmConfigTemplate>(json!({ "preKubeadmCommands": [format!("echo {mark}")] })),
            2 => self.edit::<Cluster>("lab")?["spec"]["paused"] = true.into(),
            _ => {}
        }
        let spec = &mut self.edit::<MachineDeployment>("workers")?["spec"];
        match choice {
            0 => spec["template"]["spec"]["infrastructureRef"]["name"] = mark.into(),
            1 => spec["template"]["spec"]["bootstrap"]["configRef"]["name"] = mark.into(),
            2 | 3 => spec["template"]["spec"]["failureDomain"] = mark.into(),
            4 => spec["template"]["spec"]["version"] = pick(random, &VERSIONS[..3]).into(),
            5 => spec["rollout"]["after"] = now,
            6 => spec["template"]["metadata"]["labels"]["step"] = mark.into(),
            7 => spec["paused"] = (spec["paused"] != true).into(),
            8 => spec["deletion"]["order"] = pick(random, &["Oldest", "Newest"]).into(),
            9 | 10 => spec["rollout"]["strategy"] = strategy(random),
            _ => spec["replicas"] = random.below(5).into(),
        }
        Ok(())
    }

    fn edit_topology(&mut self, random: &mut Random) -> Result<()> {
        let (choice, mark) = (random.below(18), self.mark.clone());
        if choice < 5 {
            return self.edit_class(choice);
        }
        let stored = json!(self.lab.get::<Cluster>("demo")?);
        let spec = &mut self.edit::<Cluster>("demo")?["spec"];
        let topology = &mut spec["topology"];
        let list = &mut topology["workers"]["machineDeployments"];
        let variable = |name: &str, value: Value| json!({ "name": name, "value": value });
        match choice {
            5 => list[0]["failureDomain"] = mark.into(),
            6 => list[0]["rollout"]["strategy"] = strategy(random),
            7 => list[0]["deletion"]["order"] = pick(random, &["Oldest", "Newest"]).into(),
            8 => list[0]["metadata"]["annotations"][annotations::DEFER_UPGRADE] = "".into(),
            9 | 10 => list[0]["replicas"] = random.below(5).into(),
            11 if list.get(1).is_some() => *list = json!([list[1]]),
            11 | 12 => {
                *list = json!([list[0], { "class": "general", "name": format!("{mark}-{choice}"), "replicas": 1 }])
            }
            13 => topology["controlPlane"]["replicas"] = pick(random, &[1, 3]).into(),
            14 => {
                let (pods, hours) = (20 + random.below(2), format!("{}h", 1 + random.below(2)));
                topology["variables"] =
                    json!([variable("maxPods", pods.into()), variable("eventTTL", hours.into())]);
            }
            15 => spec["paused"] = true.into(),
            // The guard refuses a new version until the last one has been reached everywhere.
            _ if self.is_at(&stored["spec"]["topology"]["version"])? => {
                self.edit::<Cluster>("demo")?["spec"]["topology"]["version"] =
                    next_version(&stored["spec"]["topology"]["version"]);
            }
            _ => {}
        }
        Ok(())
    }

    fn is_at(&self, version: &Value) -> Result<bool> {
        let (machines, workers) = (self.lab.list::<Machine>()?, self.lab.list::<MachineDeployment>()?);
        let specs =
            machines.iter().map(|one| &one.spec).chain(workers.iter().map(|one| &one.spec.template.spec));
        Ok(specs.into_iter().all(|spec| spec.version.as_deref() == version.as_str()))
    }

    fn edit_class(&mut self, choice: u64) -> Result<()> {
        let mark = self.mark.clone();
        match choice {
            0 | 1 => self.add_machine_template(),
            2 => {
                let template = &mut self.edit::<KubeadmConfigTemplate>("simulated")?["spec"]["template"];
                template["spec"]["preKubeadmCommands"] = json!([format!("echo {mark}")]);
            }
            _ => {}
        }
        let class = &mut self.edit::<ClusterClass>("simulated")?["spec"];
        match choice {
            0 => class["controlPlane"]["machineInfrastructure"]["templateRef"]["name"] = mark.into(),
            1 => {
                class["workers"]["machineDeployments"][0]["infrastructure"]["templateRef"]["name"] =
                    mark.into()
            }
            2 => {}
            3 => class["workers"]["machineDeployments"][0]["metadata"]["labels"]["step"] = mark.into(),
            _ => {
                let arguments = format!(
                    "nodeRegistration: {{kubeletExtraArgs: [{{name: node-labels, value: step={mark}}}]}}"
                );
                class["patches"][0]["definitions"][0]["jsonPatches"][0]["valueFrom"]["template"] =
                    arguments.into();
            }
        }
        Ok(())
    }

    fn now(&self) -> Value {
        self.lab.clock.now().strftime("%FT%TZ").to_string().into()
    }

    fn add_machine_template(&mut self) {
        let provisioning = json!({ "startupDuration": self.mark.replace("step-", "1") + "ms" });
        self.add::<DevMachineTemplate>(
            json!({ "backend": { "inMemory": { "vm": { "provisioning": provisioning } } } }),
        );
    }

    fn add<K: Kind>(&mut self, spec: Value) {
        let (resource, key) = (Resource::of::<K>(), Key::new(NAMESPACE, &self.mark));
        self.objects.insert((resource, key), (None, json!({ "spec": { "template": { "spec": spec } } })));
    }

    fn edit<K: Kind>(&mut self, name: &str) -> Result<&mut Value> {
        let (_, wanted) = match self.objects.entry((Resource::of::<K>(), Key::new(NAMESPACE, name))) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (resource, key) = entry.key();
                let stored =
                    self.lab.server.get_now(resource, key).with_context(|| format!("there is no {key}"))?;
                entry.insert((Some(stored.clone()), stored))
            }
        };
        Ok(wanted)
    }

    /// For each object that differs: what is stored, and a merge patch that names the object.
    fn requests(&self) -> impl Iterator<Item = (&Resource, &Key, Option<&Value>, Value)> {
        self.objects.iter().filter_map(|((resource, key), (stored, wanted))| {
            let mut patch = merge_patch(stored.as_ref().unwrap_or(&Value::Null), wanted)?;
            (patch["metadata"]["namespace"], patch["metadata"]["name"]) =
                (NAMESPACE.into(), key.name.clone().into());
            Some((resource, key, stored.as_ref(), patch))
        })
    }

    pub(super) fn dry_run(&self) -> Result<Vec<Edit>> {
        let edits = self.requests().map(|(resource, key, stored, patch)| {
            let object = |json| Object::from_json(resource.clone(), json);
            let after = object(self.lab.server.apply_now(resource, key, &patch, true)?)?;
            Ok(Edit { before: stored.cloned().map(object).transpose()?, after })
        });
        edits.collect()
    }

    pub(super) fn apply(self) -> Result<()> {
        for (resource, key, stored, patch) in self.requests() {
            match stored {
                None => self.lab.server.create_now(resource, &patch)?,
                Some(_) => self.lab.server.patch_now(resource, key, Part::Main, &patch)?,
            };
        }
        Ok(())
    }
}
