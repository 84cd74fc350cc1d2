use jiff::{SignedDuration, Timestamp};
use keelwright_api::cluster::MachinePool;
use keelwright_engine::{Step, Unreachable, Verb};
use keelwright_object::ApiObject;

use super::*;
use crate::bootstrap::{Action, pool};
use crate::testing::assert_has;

fn after(minutes: i64) -> Timestamp {
    NOW + SignedDuration::from_mins(minutes)
}

fn apply(secret: &mut Secret, patch: &serde_json::Value) {
    let changed: Secret = serde_json::from_value(patch.clone()).unwrap();
    secret.data.as_mut().unwrap().extend(changed.data.unwrap());
}

impl Fixture {
    /// The config of a pool in a running cluster that has no token yet.
    fn pooled(spec: &str) -> Self {
        let mut fixture = Self::worker(spec);
        let mut pool: MachinePool = MachinePool::new("p", Default::default());
        pool.spec.template.spec.version = Some("v1.34.3".into());
        owners::set_controller(&mut fixture.config, &pool);
        let Observed { key_pairs, sources, .. } = std::mem::take(&mut fixture.observed);
        fixture.observed.pool =
            Some(pool::Observed { pool, data: None, key_pairs, sources, tokens: Ok(Vec::new()) });
        fixture
    }

    fn pool(&mut self) -> &mut pool::Observed {
        self.observed.pool.as_mut().unwrap()
    }

    fn expiries(&mut self) -> Vec<Timestamp> {
        let tokens = self.pool().tokens.iter().flatten();
        tokens.map(|found| token::due(found, SignedDuration::ZERO).unwrap()).collect()
    }

    /// Carries out plans until one has no steps, and returns the token in the data.
    fn settle(&mut self, now: Timestamp) -> String {
        for _ in 0..4 {
            let plan = self.plan_at(now);
            let pool = self.pool();
            match plan.steps() {
                [] => {
                    let text = |key| secrets::text(pool.data.as_ref().unwrap(), key).unwrap();
                    assert_has(text("value"), text("token"));
                    return text("token").to_owned();
                }
                [Step::Act(Action::CreateToken(create))] => {
                    pool.tokens.as_mut().unwrap().push(create.generate().unwrap())
                }
                [Step::Workload(write), ..] => {
                    let tokens = pool.tokens.as_mut().unwrap();
                    let index = tokens.iter().position(|token| token.key() == write.key).unwrap();
                    match &write.verb {
                        Verb::Patch(_, patch) => apply(&mut tokens[index], patch),
                        _ => drop(tokens.remove(index)),
                    }
                }
                [Step::Write(write)] => match &write.verb {
                    Verb::Patch(_, patch) => apply(pool.data.as_mut().unwrap(), patch),
                    _ => pool.data = Some(created(&plan)),
                },
                _ => panic!("{:?}", steps(&plan)),
            }
        }
        panic!("the plans do not end");
    }
}

#[test]
fn a_pools_token_is_rotated_at_half_its_life_and_the_old_one_is_left_to_expire() {
    let mut fixture = Fixture::pooled("{}");
    let first = fixture.settle(NOW);
    assert_eq!(fixture.plan().recheck(), Some(NOW + SignedDuration::from_secs(450)));
    assert_eq!(fixture.plan().object.status.unwrap().data_secret_name.as_deref(), Some("m"));
    assert_eq!(fixture.settle(after(7)), first);
    assert!(fixture.plan_at(after(8)).waits().is_empty());
    let second = fixture.settle(after(8));
    assert_ne!(second[..6], first[..6]);
    assert_eq!(fixture.expiries(), [after(15), after(23)]);
}

#[test]
fn the_tokens_that_a_host_may_have_booted_with_last_until_it_has_joined() {
    let mut fixture = Fixture::pooled("{}");
    fixture.settle(NOW);
    let second = fixture.settle(after(8));
    fixture.pool().pool.spec.replicas = Some(1);
    for minute in 9..=60 {
        assert_eq!(fixture.settle(after(minute)), second);
        assert!(
            fixture
                .expiries()
                .iter()
                .all(|expiry| (after(minute + 10)..=after(minute + 15)).contains(expiry))
        );
    }
    fixture.pool().pool.status.get_or_insert_default().node_refs.push(Default::default());
    assert_ne!(fixture.settle(after(70)), second);
    assert!(fixture.expiries()[..2].iter().all(|expiry| *expiry <= after(75)));
}

#[test]
fn a_token_of_ours_that_lasts_a_day_is_cut_short_and_stays_in_the_data() {
    let mut fixture = Fixture::pooled("{}");
    let first = fixture.settle(NOW);
    secrets::set(&mut fixture.pool().tokens.as_mut().unwrap()[0], "expiration", after(1440).to_string());
    assert_eq!((fixture.settle(after(1)), fixture.expiries()), (first, vec![after(16)]));
}

#[test]
fn a_lost_token_gets_a_successor_and_lost_data_is_made_again() {
    let mut fixture = Fixture::pooled("{}");
    let first = fixture.settle(NOW);
    fixture.pool().data = None;
    assert_eq!(fixture.settle(NOW), first);
    fixture.pool().data = None;
    let second = fixture.settle(after(30));
    assert_ne!(second, first);
    fixture.pool().tokens = Ok(Vec::new());
    assert_ne!(fixture.settle(after(30)), second);
}

#[test]
fn a_token_from_the_spec_is_used_for_as_long_as_it_lasts() {
    let mut token = token::Create::new("theirs", NOW).generate().unwrap();
    secrets::set(&mut token, "description", "theirs");
    secrets::set(&mut token, "expiration", after(100).to_string());
    let theirs = token::whole(&token).unwrap();
    let mut fixture = Fixture::pooled(&format!(
        "joinConfiguration: {{discovery: {{bootstrapToken: {{token: {theirs}}}}}}}"
    ));
    fixture.pool().tokens = Ok(vec![token]);
    assert_eq!(fixture.settle(NOW), theirs);
    assert_eq!((fixture.settle(after(90)), fixture.expiries()), (theirs.clone(), vec![after(100)]));
    assert_ne!(fixture.settle(after(95)), theirs);
}

#[test]
fn a_pools_data_follows_its_spec_and_stays_in_use_while_it_cannot() {
    let mut fixture = Fixture::pooled("{}");
    let token = fixture.settle(NOW);
    fixture.config.spec.pre_kubeadm_commands = vec!["echo later".into()];
    assert_eq!(fixture.settle(NOW), token);
    assert_has(secrets::text(fixture.pool().data.as_ref().unwrap(), "value").unwrap(), "echo later");

    fixture.pool().tokens = Err(Unreachable::NoKubeconfig);
    assert_has(&fixture.blocker(), "WaitingForWorkloadCluster");
    assert!(fixture.plan().object.status.unwrap().conditions.is_true("Ready"));
}

#[test]
fn a_pool_gets_neither_data_nor_a_token_until_it_could_join() {
    let rows: [(Edit<Fixture>, &str); 4] = [
        (|it| it.cluster = testing::cluster(), "WaitingForControlPlaneInitialization"),
        (|it| it.config.spec.join_configuration.control_plane = Some(Default::default()), "only workers"),
        (|it| it.pool().pool.spec.template.spec.version = None, "needs a spec.template.spec.version"),
        (|it| it.pool().data = Some(testing::secret("m", &[("value", "theirs")])), "DataSecretNameTaken"),
    ];
    for (edit, wanted) in rows {
        let mut fixture = Fixture::pooled("{}");
        edit(&mut fixture);
        assert_has(&fixture.blocker(), wanted);
    }
}
