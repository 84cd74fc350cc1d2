//! A management plane and a project, and what the tests ask of both.

use std::collections::BTreeMap;

use keelwright_harness::{TestPlane, wait_for_value};
use serde_json::{Value, json};

use super::project::{Project, User};
use super::proxy::{Request, Service};

pub(super) struct Scene {
    pub(super) plane: TestPlane,
    pub(super) project: Project,
    /// The ID of the external network.
    pub(super) public: String,
}

impl Scene {
    pub(super) fn new() -> Self {
        Self::on(TestPlane::start())
    }

    /// The Secret `openstack` leads to the project, as the cloud `lab`.
    pub(super) fn on(plane: TestPlane) -> Self {
        let scene = Self { plane, project: Project::new(), public: public_network() };
        scene.store_credentials(&scene.project.clouds_yaml());
        scene
    }

    pub(super) fn store_credentials(&self, clouds_yaml: &str) {
        let (metadata, data) = (json!({ "name": "openstack" }), json!({ "clouds.yaml": clouds_yaml }));
        let secret =
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data });
        self.plane.apply(&secret.to_string());
    }

    /// A Cluster with nothing but its infrastructure.
    pub(super) fn add_cluster(&self, name: &str, mut spec: Value) {
        let (group, metadata) = ("infrastructure.cluster.x-k8s.io", json!({ "name": name }));
        if spec["identityRef"].is_null() {
            spec["identityRef"] = json!({ "name": "openstack", "cloudName": "lab" });
        }
        let reference =
            json!({ "infrastructureRef": { "apiGroup": group, "kind": "OpenStackCluster", "name": name } });
        let items = json!([
            { "apiVersion": format!("{group}/v1beta2"), "kind": "OpenStackCluster", "metadata": metadata, "spec": spec },
            { "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata, "spec": reference },
        ]);
        self.plane.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string());
    }

    /// The built-in template, which is also `examples/openstack.yaml`.
    pub(super) fn example(&self) -> String {
        let generate = self.plane.keelwright(
            "generate cluster demo -i openstack --control-plane-machine-count 3 --worker-machine-count 2",
        );
        let generate = generate.env("OPENSTACK_CLOUD", "lab").env("KUBERNETES_VERSION", "v1.34.3");
        let generate = generate.env("OPENSTACK_EXTERNAL_NETWORK_ID", &self.public);
        let generate = generate.env("OPENSTACK_DNS_NAMESERVERS", "192.0.2.53,192.0.2.54");
        generate.env("OPENSTACK_IMAGE", "node").env("OPENSTACK_FLAVOR", "m1.small").ok()
    }

    #[track_caller]
    pub(super) fn follow(&self, what: &str, is_done: impl FnMut() -> bool) {
        self.project.proxy.follow(what, is_done);
    }

    /// Waits until the OpenStackCluster waits for this reason, and returns the message.
    #[track_caller]
    pub(super) fn waits_for(&self, name: &str, reason: &str) -> String {
        wait_for_value(&format!("{name} to report {reason}"), || {
            let waiting = condition(&self.plane.get(&format!("openstackcluster {name}")), "Waiting");
            (waiting["reason"] == reason).then(|| text(&waiting["message"]))
        })
    }

    /// Waits until the OpenStackCluster is ready and waits for nothing, and returns it.
    #[track_caller]
    pub(super) fn settles(&self, name: &str) -> Value {
        let look = || self.plane.get(&format!("openstackcluster {name}"));
        self.follow(&format!("{name} to settle"), || is_settled(&look()));
        look()
    }

    /// Any change brings a pass, which spares a test the slow retry.
    pub(super) fn nudge(&self, objects: &str) {
        self.plane
            .kubectl(&format!(
                "annotate --overwrite {objects} nudge={}",
                jiff::Timestamp::now().as_nanosecond()
            ))
            .ok();
    }

    pub(super) fn start_deleting(&self) {
        self.plane.kubectl("delete clusters --all --wait=false").ok();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.plane
            .kubectl("get clusters,openstackclusters,openstackmachines,openstackservers -o name")
            .ok()
            .is_empty()
    }

    #[track_caller]
    pub(super) fn delete_clusters(&self) {
        self.start_deleting();
        self.follow("the clusters to be gone", || self.is_empty());
    }

    /// The project's own resources of one of Neutron's kinds.
    pub(super) fn neutron(&self, plural: &str) -> Vec<Value> {
        let path = format!("/v2.0/{}?project_id={}", plural.replace('_', "-"), self.project.id);
        self.project.user.get(Service::Neutron, &path)[plural].as_array().unwrap().clone()
    }

    pub(super) fn counts(&self) -> BTreeMap<&'static str, usize> {
        self.project.inventory().into_iter().map(|(kind, ids)| (kind, ids.len())).collect()
    }

    /// Whether the first control plane machine of each cluster runs, and all else in the cloud is done. No guest boots
    /// in the lab, so no cluster gets further.
    pub(super) fn has_first_machines(&self) -> bool {
        let all = |what: &str| self.plane.get(what)["items"].as_array().unwrap().clone();
        let clusters = all("openstackclusters");
        let machines = || all("openstackmachines -l cluster.x-k8s.io/control-plane");
        clusters.iter().all(is_settled)
            && machines().iter().filter(|machine| is_settled(machine)).count() == clusters.len()
    }
}

/// The ID of the lab's external network.
pub(super) fn public_network() -> String {
    text(&User::admin().get(Service::Neutron, "/v2.0/networks?name=public")["networks"][0]["id"])
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

pub(super) fn condition(object: &Value, type_: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).cloned().unwrap_or_default()
}

fn is_settled(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True" && condition(object, "Waiting").is_null()
}

/// A request without its IDs, such as `PUT /v2.0/routers/*/tags`.
pub(super) fn shape(request: &Request) -> String {
    let path = request.path.split('?').next().unwrap().split('/');
    let masked: Vec<&str> = path.map(|segment| if segment.len() >= 32 { "*" } else { segment }).collect();
    format!("{} {}", request.method, masked.join("/"))
}
