//! The planner, from a settled cluster with one thing changed at a time.

mod deleting;
mod endpoints;
mod provisioning;

use serde_json::{Value, json};

use super::floating::Routes;
use super::network::ExistingNetwork;
use super::*;
use crate::client::Entity;
use crate::ownership::Owned;
use crate::testing::{NOW, owned, plan_for, reasons, record, requests, steps};

struct Fixture {
    object: OpenStackCluster,
    observed: Observed,
}

fn ours<T: Entity>(role: &str, json: Value) -> Owned<T> {
    owned("id", &[(role, json)])
}

fn subnet() -> Value {
    json!({ "id": "s", "name": "nodes", "network_id": "n", "cidr": "10.6.0.0/24" })
}

fn router() -> Value {
    let gateway = json!({ "network_id": "x", "external_fixed_ips": [{ "ip_address": "203.0.113.2" }] });
    json!({ "id": "r", "external_gateway_info": gateway })
}

fn interface(router: &str) -> Value {
    json!({
        "id": "i", "network_id": "n", "device_id": router, "device_owner": "network:router_interface",
        "fixed_ips": [{ "subnet_id": "s" }],
    })
}

fn balancer(state: &str) -> Value {
    json!({ "id": "l", "name": "api", "provisioning_status": state, "vip_port_id": "vip", "vip_address": "10.6.0.9" })
}

impl Fixture {
    /// A project with nothing in it, which sees an external network.
    fn new(mut spec: Value) -> Self {
        spec["identityRef"] = json!({ "name": "cloud", "cloudName": "c" });
        let metadata = json!({ "namespace": "ns", "name": "a", "uid": "id" });
        let object = serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
        let mut observed = Observed {
            names: Names::new("ns", "a"),
            project: "p".into(),
            zones: vec!["z".into()],
            ..Default::default()
        };
        observed.references.external = Ok(Some(record(json!({ "id": "x", "name": "public" }))));
        Self { object, observed }
    }

    /// On a network that `project` has made, with no router.
    fn on_network_of(project: &str, mut spec: Value) -> Self {
        spec["network"] = json!({ "id": "n" });
        let mut fixture = Self::new(spec);
        let network = record(json!({ "id": "n", "project_id": project }));
        fixture.observed.references.existing =
            Ok(Some(ExistingNetwork { network, subnets: vec![record(subnet())] }));
        fixture
    }

    fn routed(mut self) -> Self {
        self.observed.routes = Routes(vec![(record(interface("r")), Some(record(router())))]);
        self
    }

    /// With a managed network, a router, a load balancer and its floating IP, and no status.
    fn settled(mut spec: Value) -> Self {
        spec["managedSubnets"] = json!([{ "cidr": "10.6.0.0/24" }]);
        spec["apiServer"]["managedLoadBalancer"]["enabled"] = true.into();
        let mut fixture = Self::new(spec).routed();
        let owned = &mut fixture.observed.owned;
        owned.networks = ours("nodes", json!({ "id": "n", "project_id": "p" }));
        owned.subnets = ours("nodes", subnet());
        owned.routers = ours("nodes", router());
        owned.balancers = ours("api", balancer("ACTIVE"));
        owned.floating_ips =
            ours("api", json!({ "id": "f", "floating_ip_address": "203.0.113.7", "port_id": "vip" }));
        let listener = json!({ "id": "li", "protocol_port": 6443, "default_pool_id": "po" });
        let monitor =
            json!({ "id": "m", "delay": 10, "timeout": 5, "max_retries": 5, "max_retries_down": 3 });
        fixture.observed.balancer.listeners = vec![(record(listener), Some(record(monitor)))];
        fixture
    }

    fn plan(&self) -> ClusterPlan {
        let context = Context::new(&self.object, None, NOW);
        let mut plan = plan_for(&self.object, &context);
        ClusterController::plan(&self.object, &self.observed, &context, &mut plan);
        plan
    }

    fn steps(&self) -> Vec<String> {
        steps(&self.plan())
    }

    /// The fields of the only request.
    #[track_caller]
    fn sent(&self) -> Value {
        let requests = requests(&self.plan());
        assert_eq!(requests.len(), 1, "{requests:?}");
        requests[0].body.as_ref().unwrap().as_object().unwrap().values().next().unwrap().clone()
    }

    /// Asserts that there is no step, and returns the message of the only wait.
    #[track_caller]
    fn only_waits(&self, reason: &str) -> String {
        let plan = self.plan();
        assert_eq!((steps(&plan), reasons(&plan)), (vec![], vec![reason]));
        plan.waits()[0].message.clone()
    }

    fn status(&self) -> OpenStackClusterStatus {
        self.plan().object.status.clone().unwrap()
    }

    fn is_ready(&self) -> bool {
        self.status().conditions.is_true(READY)
    }
}
