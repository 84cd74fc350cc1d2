use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_engine::{Step, Verb};
use serde_json::{Value, from_value, json};

use super::*;
use crate::testing::{NOW, plan_for, reasons, record, requests, steps};

/// A pool, with its surroundings. It carries out the plans as the engine, the API server and Neutron would.
struct World {
    pool: OpenStackFloatingIPPool,
    observed: Observed,
    made: usize,
    now: jiff::Timestamp,
}

impl World {
    /// The project has the floating IP `listed`, which is pre-allocated, and `unrelated`.
    fn new(policy: &str, most: Option<i64>) -> Self {
        let spec = json!({
            "identityRef": { "name": "cloud", "cloudName": "lab" },
            "reclaimPolicy": policy, "maxIPs": most, "preAllocatedFloatingIPs": ["listed", "absent"],
        });
        let pool =
            from_value(json!({ "metadata": { "name": "p", "namespace": "ns", "uid": "me" }, "spec": spec }));
        let floating_ips =
            ["listed", "unrelated"].map(|name| record(json!({ "id": name, "floating_ip_address": name })));
        let network = Ok(record(json!({ "id": "public" })));
        let observed = Observed {
            network,
            floating_ips: floating_ips.into(),
            claims: Vec::new(),
            addresses: Vec::new(),
            takeover: None,
            pool_identities: BTreeSet::new(),
        };
        Self { pool: pool.unwrap(), observed, made: 0, now: NOW }
    }

    fn claim(&mut self, names: &[&str]) -> PoolPlan {
        for name in names {
            let object = json!({ "metadata": { "name": name, "namespace": "ns" }, "spec": { "poolRef": reference_to(&self.pool) } });
            self.observed.claims.push(Claim { object: from_value(object).unwrap(), is_paused: false });
        }
        self.settle()
    }

    fn find(&mut self, name: &str) -> &mut Claim {
        self.observed.claims.iter_mut().find(|claim| claim.object.name() == name).unwrap()
    }

    fn release(&mut self, name: &str) -> PoolPlan {
        self.find(name).object.metadata.deletion_timestamp = Some(Time(NOW));
        self.settle()
    }

    /// Takes one step of each plan, as if the process died after every write, until nothing is left to do.
    fn settle(&mut self) -> PoolPlan {
        for _ in 0..100 {
            let context = Context::new(&self.pool, None, self.now);
            let mut plan = plan_for(&self.pool, &context);
            PoolController::plan(&self.pool, &self.observed, &context, &mut plan);
            let before =
                std::mem::replace(&mut self.pool, OpenStackFloatingIPPool { status: None, ..plan.outcome() });
            match plan.steps().first() {
                None if before.metadata == self.pool.metadata => return plan,
                None => {}
                Some(Step::Write(write)) => self.write(&write.resource.kind, &write.key.name, &write.verb),
                Some(_) => self.send(&requests(&plan)[0]),
            }
            let held = self.held();
            assert!(
                held.iter().all(|(_, one)| held.iter().filter(|(_, other)| one == other).count() == 1),
                "{held:?}"
            );
        }
        panic!("the pool does not come to rest")
    }

    fn write(&mut self, kind: &str, name: &str, verb: &Verb) {
        match (kind, verb) {
            ("IPAddress", Verb::Create(address)) => {
                self.observed.addresses.push(from_value(address.clone()).unwrap())
            }
            ("IPAddress", Verb::Delete) => self.observed.addresses.retain(|address| address.name() != name),
            ("IPAddressClaim", Verb::Patch(_, patch)) => {
                let mut claim = json!(self.find(name).object);
                json_patch::merge(&mut claim, patch);
                self.find(name).object = from_value(claim).unwrap();
                let is_gone = |claim: &IPAddressClaim| {
                    claim.is_deleting() && claim.metadata.finalizers.iter().flatten().count() == 0
                };
                self.observed.claims.retain(|claim| !is_gone(&claim.object));
            }
            _ => panic!("an unexpected write to {kind} {name}"),
        }
    }

    fn send(&mut self, request: &crate::client::Request) {
        let Some(mut body) = request.body.clone() else {
            return self.observed.floating_ips.retain(|ip| ip.id != request.path[1]);
        };
        self.made += 1;
        let name = Value::from(format!("made-{}", self.made));
        (body["floatingip"]["id"], body["floatingip"]["floating_ip_address"]) = (name.clone(), name);
        self.observed.floating_ips.push(record(body["floatingip"].take()));
    }

    fn held(&self) -> Vec<(&str, &str)> {
        self.observed
            .addresses
            .iter()
            .map(|address| (address.name(), address.spec.address.as_str()))
            .collect()
    }

    fn in_cloud(&self) -> Vec<&str> {
        self.observed.floating_ips.iter().map(|ip| ip.id.as_str()).collect()
    }
}

#[test]
fn a_pool_that_another_management_cluster_has_too_gives_out_and_deletes_nothing() {
    let mut world = World::new("Delete", None);
    world.claim(&["a", "b"]);
    world.observed.takeover = Some(keelwright_engine::Wait {
        reason: keelwright_engine::reasons::MANAGED_ELSEWHERE,
        message: "It was taken over".into(),
    });
    world.release("b");
    let plan = world.claim(&["c"]);
    assert_eq!(
        (world.held(), reasons(&plan)),
        (vec![("a", "listed"), ("b", "made-1")], vec!["ManagedElsewhere"])
    );
    assert_eq!(world.in_cloud(), ["listed", "unrelated", "made-1"]);
}

#[test]
fn pre_allocated_addresses_go_first_and_max_ips_ends_allocation_until_one_is_released() {
    let mut world = World::new("Retain", Some(2));
    let plan = world.claim(&["a", "b", "c"]);
    assert_eq!(
        (world.held(), reasons(&plan)),
        (vec![("a", "listed"), ("b", "made-1")], vec!["MaxIPsReached"])
    );
    let status = json!(plan.object.status);
    assert_eq!(
        (&status["claimedIPs"], &status["failedIPs"]),
        (&json!(["listed", "made-1"]), &json!(["absent"]))
    );
    assert_eq!(json!(world.find("a").object)["status"]["addressRef"]["name"], "a");
    assert_eq!(json!(world.find("c").object)["status"]["conditions"][0]["reason"], "PoolExhausted");
    world.release("b");
    assert_eq!((world.held(), world.made), (vec![("a", "listed"), ("c", "made-1")], 1));
}

#[test]
fn only_the_floating_ips_that_the_pool_made_are_deleted_and_when_its_policy_says() {
    for (policy, left) in
        [("Delete", &["listed", "unrelated"][..]), ("Retain", &["listed", "unrelated", "made-1"])]
    {
        let mut world = World::new(policy, None);
        world.claim(&["a", "b"]);
        world.release("b");
        assert_eq!(world.in_cloud(), left);
        world.pool.metadata.deletion_timestamp = Some(Time(NOW));
        let in_use = world.claim(&["late"]);
        assert_eq!((reasons(&in_use), in_use.releases(), world.held().len()), (vec!["PoolInUse"], false, 1));
        assert!(world.release("a").releases());
        assert_eq!(world.in_cloud(), ["listed", "unrelated"]);
    }
}

#[test]
fn an_address_stays_with_a_claim_that_is_paused_in_use_or_missing() {
    let mut world = World::new("Delete", None);
    world.claim(&["first", "a"]);
    world.find("a").is_paused = true;
    world.release("a");
    let claim = world.find("a");
    claim.is_paused = false;
    claim.object.metadata.finalizers.as_mut().unwrap().push("example.test/in-use".into());
    world.settle();
    assert_eq!(world.held()[1], ("a", "made-1"));

    // As after a move: no deletion was seen.
    world.observed.claims.pop();
    world.observed.addresses.pop();
    assert_eq!(reasons(&world.claim(&["b"])), ["ClaimMissing"]);
    assert_eq!(world.held()[1], ("b", "made-2"));
    world.claim(&["a"]);
    assert_eq!(world.held()[2], ("a", "made-1"));

    world.observed.claims.pop();
    world.observed.addresses.pop();
    world.pool.set_annotation(RESTORE_COMPLETE, "true");
    assert_eq!(
        (reasons(&world.settle()).len(), world.in_cloud()),
        (0, vec!["listed", "unrelated", "made-2"])
    );
}

#[test]
fn a_pool_from_an_older_backup_takes_no_address_that_has_an_ip_address_or_a_port() {
    let mut world = World::new("Delete", None);
    let old = world.pool.clone();
    world.claim(&["a", "b", "c"]);
    world.observed.claims.pop();
    world.observed.addresses.pop();
    world.observed.floating_ips[3].fields.port_id = Some("port".into());
    world.pool = old;
    let plan = world.claim(&["d"]);
    assert_eq!(world.held(), [("a", "listed"), ("b", "made-1"), ("d", "made-3")]);
    assert_eq!((steps(&plan).len(), reasons(&plan), world.in_cloud().len()), (0, vec!["FloatingIPInUse"], 5));
}

#[test]
fn a_floating_ip_with_a_copied_mark_is_neither_given_out_nor_deleted() {
    let mut world = World::new("Delete", None);
    world.claim(&["a", "b"]);
    let mut copy = Record { id: "copy".into(), ..world.observed.floating_ips[2].clone() };
    copy.fields.address = "copy".into();
    world.observed.floating_ips.push(copy);
    assert_eq!(world.release("b").copies, ["floating IP copy"]);
    world.claim(&["c"]);
    assert_eq!(world.held()[1], ("c", "made-2"));
    assert_eq!(world.in_cloud(), ["listed", "unrelated", "copy", "made-2"]);
}

#[test]
fn a_deleted_pool_does_not_go_on_one_empty_list() {
    let mut world = World::new("Retain", None);
    world.claim(&["a", "b"]);
    world.release("a");
    world.release("b");
    world.pool.metadata.deletion_timestamp = Some(Time(NOW));
    let all = std::mem::take(&mut world.observed.floating_ips);
    assert!(!world.settle().releases());
    world.observed.floating_ips = all;
    assert!(world.settle().releases());
    assert_eq!(world.in_cloud(), ["listed", "unrelated"]);
}

#[test]
fn a_pool_made_again_from_its_manifest_waits_for_holders_and_takes_over_their_addresses() {
    let mut world = World::new("Delete", None);
    world.claim(&["a", "b"]);
    world.pool = World::new("Delete", None).pool;
    world.pool.metadata.uid = Some("again".into());
    world.observed.addresses.clear();
    world
        .observed
        .claims
        .iter_mut()
        .for_each(|claim| claim.object.metadata.creation_timestamp = Some(Time(NOW)));
    let late = world.observed.claims.remove(0);

    let waiting = world.claim(&["new"]);
    assert_eq!((world.held(), reasons(&waiting)), (vec![("b", "made-1")], vec!["HoldersArriving"]));
    world.observed.claims.push(late);
    world.now = waiting.recheck().unwrap();
    assert_eq!(reasons(&world.settle()).len(), 0);
    assert_eq!(
        BTreeMap::from_iter(world.held()),
        [("a", "listed"), ("b", "made-1"), ("new", "made-2")].into()
    );

    world.release("b");
    assert_eq!(world.in_cloud(), ["listed", "unrelated", "made-2"]);
}

#[test]
fn a_pool_made_again_also_takes_over_the_unclaimed_addresses_of_a_predecessor_that_is_gone() {
    for (pools, left) in [(["again", "other"], &[][..]), (["again", "me"], &["made-2"])] {
        let mut world = World::new("Retain", None);
        world.claim(&["a", "b", "c"]);
        world.release("c");
        world.pool = World::new("Retain", None).pool;
        world.pool.metadata.uid = Some("again".into());
        world.observed.addresses.clear();
        world.observed.pool_identities = pools.map(Into::into).into();
        world.settle();
        world.pool.metadata.deletion_timestamp = Some(Time(NOW));
        world.release("a");
        assert!(world.release("b").releases());
        assert_eq!(world.in_cloud(), [&["listed", "unrelated"], left].concat());
    }
}

#[test]
fn a_claim_cannot_make_its_pool_delete_a_floating_ip_that_no_pool_allocated() {
    for description in ["", "keelwright:cluster:api"] {
        let mut world = World::new("Delete", None);
        world.observed.floating_ips[1].description = description.into();
        let metadata = json!({ "name": "a", "namespace": "ns", "annotations": { "keelwright.io/floating-ip": "ns/a=unrelated" } });
        let object = json!({ "metadata": metadata, "spec": { "poolRef": reference_to(&world.pool) } });
        world.observed.claims.push(Claim { object: from_value(object).unwrap(), is_paused: false });
        world.settle();
        world.release("a");
        assert_eq!(world.in_cloud(), ["listed", "unrelated"]);
    }
}
