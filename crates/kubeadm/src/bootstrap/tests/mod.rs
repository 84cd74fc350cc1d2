mod content;
mod decisions;

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_engine::{Context, owners};
use keelwright_manifest::yaml;
use serde_json::Value;

use super::{ConfigPlan, Observed, plan, token};
use crate::secrets;
use crate::testing::{self, Edit, NOW, created, object, parse, steps, waits};

/// The KubeadmConfig `m` of the Machine `m`, in a cluster that has its key pairs.
struct Scene {
    config: KubeadmConfig,
    cluster: Cluster,
    observed: Observed,
}

impl Scene {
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

    /// What a pass that takes no step waits for.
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
        self.files().into_iter().find(|file| file["path"] == path).unwrap()
    }

    fn documents(&self, path: &str) -> Vec<Value> {
        yaml::parse_all(self.file(path)["content"].as_str().unwrap()).unwrap()
    }

    fn join_configuration(&self) -> Value {
        self.documents("/run/kubeadm/kubeadm-join-config.yaml").remove(0)
    }
}
