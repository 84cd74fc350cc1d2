mod content;
mod decisions;
mod ignition;
mod pools;
mod real_tools;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::bootstrap::{Format, KubeadmConfig};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_contract::owners;
use keelwright_engine::Context;
use keelwright_manifest::yaml;
use serde_json::Value;

use super::{ConfigPlan, Observed, plan, token};
use crate::secrets;
use crate::testing::{self, Edit, NOW, created, object, parse, steps, waits};

/// The one item of a list that has this value for `key`.
#[track_caller]
fn entry<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found: Vec<_> = list.as_array().unwrap().iter().filter(|item| item[key] == value).collect();
    assert_eq!(found.len(), 1, "entries for {value}");
    found[0]
}

/// The KubeadmConfig `m` of the Machine `m`, in a cluster that has its key pairs.
struct Fixture {
    config: KubeadmConfig,
    cluster: Cluster,
    observed: Observed,
}

impl Fixture {
    fn new(machine: Machine, spec: &str) -> Self {
        let mut config: KubeadmConfig = object("m", "spec: {}");
        config.spec = parse(spec);
        owners::set_controller(&mut config, &machine);
        let cluster = testing::cluster();
        let key_pairs = testing::key_pairs(&cluster);
        Self {
            config,
            cluster,
            observed: Observed { machine: Some(machine), key_pairs, ..Observed::default() },
        }
    }

    /// A control plane Machine of a cluster that has not started.
    fn first(spec: &str) -> Self {
        Self::new(testing::control_plane_machine("m"), spec)
    }

    /// A worker of a running cluster, whose token exists.
    fn worker(spec: &str) -> Self {
        Self::new(testing::worker("m"), spec).initialized()
    }

    fn initialized(mut self) -> Self {
        self.cluster.status.get_or_insert_default().initialization.control_plane_initialized = Some(true);
        self.see_token(Some(token::Create::new("uid-m", NOW).generate().unwrap()));
        self
    }

    fn see_token(&mut self, secret: Option<Secret>) {
        self.observed.token = Some(Ok(token::Observed { secret, has_joined: false }));
    }

    fn machine(&mut self) -> &mut Machine {
        self.observed.machine.as_mut().unwrap()
    }

    fn plan(&self) -> ConfigPlan {
        self.plan_at(NOW)
    }

    fn plan_at(&self, now: jiff::Timestamp) -> ConfigPlan {
        plan::plan(&self.config, &self.observed, &Context::new(&self.config, Some(self.cluster.clone()), now))
    }

    /// What a reconcile that takes no step waits for.
    #[track_caller]
    fn blocker(&self) -> String {
        let plan = self.plan();
        assert_eq!(steps(&plan), [""; 0]);
        waits(&plan)
    }

    fn data_secret(&self) -> Secret {
        created(&self.plan())
    }

    fn data(&self) -> String {
        secrets::text(&self.data_secret(), "value").unwrap().to_owned()
    }

    fn cloud_config(&self) -> Value {
        yaml::parse(&self.data()).unwrap()
    }

    fn files(&self) -> Vec<Value> {
        self.cloud_config()["write_files"].as_array().unwrap().clone()
    }

    fn file(&self, path: &str) -> Value {
        entry(&self.cloud_config()["write_files"], "path", path).clone()
    }

    fn text(&self, path: &str) -> String {
        let file = self.file(path);
        let content = file["content"].as_str().unwrap();
        match file["encoding"].as_str() {
            None => content.to_owned(),
            Some(_) => String::from_utf8(BASE64_STANDARD.decode(content).unwrap()).unwrap(),
        }
    }

    fn use_ignition(&mut self, additional_config: &str) {
        self.config.spec.format = Some(Format::Ignition);
        self.config.spec.ignition.container_linux_config.additional_config = Some(additional_config.into());
    }

    fn ignition(&self) -> Value {
        serde_json::from_str(&self.data()).unwrap()
    }

    fn documents(&self, path: &str) -> Vec<Value> {
        yaml::parse_all(&self.text(path)).unwrap()
    }

    fn join_configuration(&self) -> Value {
        self.documents("/run/kubeadm/kubeadm-join-config.yaml").remove(0)
    }
}
