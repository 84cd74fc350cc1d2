use jiff::{SignedDuration, Timestamp};
use keelwright_api::cluster::MachinePool;
use keelwright_engine::{ApiObject, Step, Unreachable, Verb};

use super::*;
use crate::bootstrap::{Action, pool};
use crate::testing::assert_has;

fn after(hours: i64) -> Timestamp {
    NOW + SignedDuration::from_hours(hours)
}

impl Scene {
    /// The config of a pool in a running cluster that has no token yet.
    fn pooled(spec: &str) -> Self {
        let mut scene = Self::worker(spec);
        let mut pool: MachinePool = MachinePool::new("p", Default::default());
        pool.spec.template.spec.version = Some("v1.34.3".into());
        owners::set_controller(&mut scene.config, &pool);
        let Observed { key_pairs, sources, .. } = std::mem::take(&mut scene.observed);
        scene.observed.pool =
            Some(pool::Observed { pool, data: None, key_pairs, sources, tokens: Ok(Vec::new()) });
        scene
    }

    fn pool(&mut self) -> &mut pool::Observed {
        self.observed.pool.as_mut().unwrap()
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
                [Step::Workload(write)] => {
                    pool.tokens.as_mut().unwrap().retain(|token| token.key() != write.key)
                }
                [Step::Write(write)] => match &write.verb {
                    Verb::Patch(_, patch) => {
                        let changed: Secret = serde_json::from_value(patch.clone()).unwrap();
                        pool.data.as_mut().unwrap().data.as_mut().unwrap().extend(changed.data.unwrap());
                    }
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
    let mut scene = Scene::pooled("{}");
    let first = scene.settle(NOW);
    assert_eq!(scene.plan().recheck(), Some(after(12)));
    assert_eq!(scene.plan().object.status.unwrap().data_secret_name.as_deref(), Some("m"));
    assert_eq!(scene.settle(after(11)), first);
    let second = scene.settle(after(12));
    assert_ne!(second[..6], first[..6]);
    assert_eq!(scene.pool().tokens.as_ref().unwrap().len(), 2);
}

#[test]
fn a_lost_token_gets_a_successor_and_lost_data_is_made_again() {
    let mut scene = Scene::pooled("{}");
    let first = scene.settle(NOW);
    scene.pool().data = None;
    assert_eq!(scene.settle(NOW), first);
    scene.pool().data = None;
    let second = scene.settle(after(30));
    assert_ne!(second, first);
    scene.pool().tokens = Ok(Vec::new());
    assert_ne!(scene.settle(after(30)), second);
}

#[test]
fn a_token_from_the_spec_is_used_for_as_long_as_it_lasts() {
    let token =
        token::Create::new("theirs", NOW).lasting(SignedDuration::from_hours(100)).generate().unwrap();
    let theirs = token::whole(&token).unwrap();
    let mut scene =
        Scene::pooled(&format!("joinConfiguration: {{discovery: {{bootstrapToken: {{token: {theirs}}}}}}}"));
    scene.pool().tokens = Ok(vec![token]);
    assert_eq!(scene.settle(NOW), theirs);
    assert_ne!(scene.settle(after(90)), theirs);
}

#[test]
fn a_pools_data_follows_its_spec_and_stays_in_use_while_it_cannot() {
    let mut scene = Scene::pooled("{}");
    let token = scene.settle(NOW);
    scene.config.spec.pre_kubeadm_commands = vec!["echo later".into()];
    assert_eq!(scene.settle(NOW), token);
    assert_has(secrets::text(scene.pool().data.as_ref().unwrap(), "value").unwrap(), "echo later");

    scene.pool().tokens = Err(Unreachable::NoKubeconfig);
    assert_has(&scene.blocker(), "WaitingForWorkloadCluster");
    assert!(scene.plan().object.status.unwrap().conditions.is_true("Ready"));
}

#[test]
fn a_pool_gets_neither_data_nor_a_token_until_it_could_join() {
    let rows: [(Edit<Scene>, &str); 4] = [
        (|it| it.cluster = testing::cluster(), "WaitingForControlPlaneInitialization"),
        (|it| it.config.spec.join_configuration.control_plane = Some(Default::default()), "only workers"),
        (|it| it.pool().pool.spec.template.spec.version = None, "needs a spec.template.spec.version"),
        (|it| it.pool().data = Some(testing::secret("m", &[("value", "theirs")])), "DataSecretNameTaken"),
    ];
    for (edit, wanted) in rows {
        let mut scene = Scene::pooled("{}");
        edit(&mut scene);
        assert_has(&scene.blocker(), wanted);
    }
}
