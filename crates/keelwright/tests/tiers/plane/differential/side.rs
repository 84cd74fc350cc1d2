//! A management cluster with one product's controllers.

use keelwright_harness::fleet::name;
use keelwright_harness::upstream::with_upstream;
use keelwright_harness::{BareCluster, TestPlane, Tethered, wait_for};
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

/// What the API server returns, or its reason for a refusal.
pub(super) type Verdict = Result<Value, String>;

pub(super) struct Side {
    client: kube::Client,
    runtime: Runtime,
    _controllers: Vec<Tethered>,
    cluster: BareCluster,
}

/// Ours, and then Cluster API's.
pub(super) type Sides = [Side; 2];

pub(super) fn with_both_sides(test: impl FnOnce(&Sides)) {
    with_upstream(|upstream| {
        let ours = Side::start(|cluster| vec![cluster.run_core(&cluster.plane().kubeconfig())]);
        test(&[ours, Side::start(|cluster| upstream.install(cluster))]);
    });
}

/// The path of all objects of an object's kind and version, in the default namespace.
fn collection(object: &Value) -> String {
    let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
    format!("/apis/{version}/namespaces/default/{}", plural(kind))
}

fn plural(kind: &str) -> String {
    kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" }
}

/// A paused copy, so that its spec stays as admission left it.
pub(super) fn paused(object: &Value, name: &str) -> Value {
    let metadata = json!({ "name": name, "annotations": { "cluster.x-k8s.io/paused": "" } });
    json!({ "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"] })
}

impl Side {
    fn start(run_controllers: impl FnOnce(&BareCluster) -> Vec<Tethered>) -> Self {
        let cluster = BareCluster::start();
        let mut controllers = run_controllers(&cluster);
        controllers.push(cluster.run_providers());
        let older = "get clusters.v1beta1.cluster.x-k8s.io,kubeadmconfigs.v1beta1.bootstrap.cluster.x-k8s.io";
        wait_for("the older API versions", || cluster.kubectl(older).succeeds());

        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(async {
            let kubeconfig = Kubeconfig::read_from(cluster.plane().kubeconfig()).unwrap();
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
            config.unwrap().try_into().unwrap()
        });
        Self { client, runtime, _controllers: controllers, cluster }
    }

    pub(super) fn plane(&self) -> &TestPlane {
        self.cluster.plane()
    }

    pub(super) fn get(&self, path: &str) -> Verdict {
        self.send(http::Request::get(path).body(Vec::new()))
    }

    pub(super) fn create(&self, object: &Value, query: &str) -> Verdict {
        self.send(
            http::Request::post(format!("{}?{query}", collection(object))).body(object.to_string().into()),
        )
    }

    /// Sends the object as a merge patch.
    pub(super) fn patch(&self, object: &Value, query: &str) -> Verdict {
        let request = http::Request::patch(format!("{}/{}?{query}", collection(object), name(object)));
        self.send(
            request.header("content-type", "application/merge-patch+json").body(object.to_string().into()),
        )
    }

    /// The object as this side serves it in another version. It is stored only for a moment, under another name.
    pub(super) fn converted(&self, object: &Value, version: &str) -> Value {
        let copy = paused(object, &format!("{}-{version}", name(object)));
        self.create(&copy, "").unwrap();
        let mut converted = paused(&self.read_as(&copy, version).unwrap(), name(object));
        converted["metadata"] = object["metadata"].clone();
        let delete = format!("delete {} {} --timeout 3m", object["kind"].as_str().unwrap(), name(&copy));
        self.plane().kubectl(&delete).ok();
        converted
    }

    pub(super) fn read_as(&self, object: &Value, version: &str) -> Verdict {
        let path = collection(object).replace("/v1beta1/", "/v1beta2/").replace("v1beta2", version);
        self.get(&format!("{path}/{}", name(object)))
    }

    /// The schema of an object's spec, in the object's version.
    pub(super) fn schema_of(&self, object: &Value) -> Value {
        let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
        let name = format!("{}.{group}", plural(object["kind"].as_str().unwrap()));
        let crd =
            self.get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).unwrap();
        let served = crd["spec"]["versions"].as_array().unwrap().iter().find(|each| each["name"] == version);
        served.unwrap()["schema"]["openAPIV3Schema"]["properties"]["spec"].clone()
    }

    fn send(&self, request: http::Result<http::Request<Vec<u8>>>) -> Verdict {
        match self.runtime.block_on(self.client.request(request.unwrap())) {
            Ok(object) => Ok(object),
            Err(kube::Error::Api(status)) => Err(status.message),
            Err(error) => panic!("{error}"),
        }
    }
}
