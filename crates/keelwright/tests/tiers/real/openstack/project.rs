//! A project of one test's own, with its own quotas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::proxy::{Proxy, Reply, Request, Service};

pub(super) const PASSWORD: &str = "openstack-lab";

static ADMIN: LazyLock<User> = LazyLock::new(|| User::signed_in("admin"));

/// What a project can hold: the service, the path of the list, and the key in the answer.
const RESOURCES: [(Service, &str, &str); 13] = [
    (Service::Neutron, "/v2.0/networks", "networks"),
    (Service::Neutron, "/v2.0/subnets", "subnets"),
    (Service::Neutron, "/v2.0/routers", "routers"),
    (Service::Neutron, "/v2.0/ports", "ports"),
    (Service::Neutron, "/v2.0/trunks", "trunks"),
    (Service::Neutron, "/v2.0/floatingips", "floatingips"),
    (Service::Neutron, "/v2.0/security-groups", "security_groups"),
    (Service::Neutron, "/v2.0/security-group-rules", "security_group_rules"),
    (Service::Nova, "/v2.1/servers", "servers"),
    (Service::Cinder, "/v3/volumes", "volumes"),
    (Service::Octavia, "/v2/lbaas/loadbalancers", "loadbalancers"),
    (Service::Octavia, "/v2/lbaas/listeners", "listeners"),
    (Service::Octavia, "/v2/lbaas/pools", "pools"),
];

/// The IDs of everything in a project, by kind. Kinds with nothing are left out.
pub(super) type Inventory = BTreeMap<&'static str, BTreeSet<String>>;

/// Someone who talks to the services directly, unseen by any proxy.
pub(super) struct User {
    token: String,
}

impl User {
    pub(super) fn admin() -> &'static Self {
        &ADMIN
    }

    /// The user's project has the same name.
    fn signed_in(name: &str) -> Self {
        let project = json!({ "name": name, "domain": { "id": "default" } });
        let user = json!({ "name": name, "domain": { "id": "default" }, "password": PASSWORD });
        let identity = json!({ "methods": ["password"], "password": { "user": user } });
        let auth = json!({ "auth": { "identity": identity, "scope": { "project": project } } });
        let reply = Request::new("POST", Service::Keystone, "/v3/auth/tokens", auth).send(&[]);
        Self { token: reply.headers["x-subject-token"].to_str().unwrap().to_owned() }
    }

    pub(super) fn try_call(&self, method: &str, service: Service, path: &str, body: Value) -> Reply {
        let headers = [("x-auth-token", &*self.token), ("x-openstack-nova-api-version", "2.60")];
        Request::new(method, service, path, body).send(&headers)
    }

    /// The status, unless the connection broke.
    pub(super) fn post_through(
        &self,
        proxy: &Proxy,
        service: Service,
        path: &str,
        body: Value,
    ) -> Option<u16> {
        proxy.send(&Request::new("POST", service, path, body), &self.token)
    }

    /// Asserts success, and returns the answer's JSON.
    #[track_caller]
    pub(super) fn call(&self, method: &str, service: Service, path: &str, body: Value) -> Value {
        let reply = self.try_call(method, service, path, body);
        assert!(reply.status < 300, "{method} {path}: {} {}", reply.status, reply.body);
        serde_json::from_str(&reply.body).unwrap_or_default()
    }

    #[track_caller]
    pub(super) fn get(&self, service: Service, path: &str) -> Value {
        self.call("GET", service, path, Value::Null)
    }

    /// Posts `{kind: fields}`, and returns the new ID.
    #[track_caller]
    pub(super) fn create(&self, service: Service, path: &str, kind: &str, fields: Value) -> String {
        self.call("POST", service, path, json!({ kind: fields }))[kind]["id"].as_str().unwrap().to_owned()
    }
}

/// It sees the external network `public`, the flavor `m1.small` and the image `node`.
pub(super) struct Project {
    pub(super) id: String,
    pub(super) name: String,
    /// An ordinary member.
    pub(super) user: User,
    pub(super) proxy: Proxy,
}

impl Project {
    pub(super) fn new() -> Self {
        let name = format!("test-{}-{}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
        let create =
            |kind: &str, fields| ADMIN.create(Service::Keystone, &format!("/v3/{kind}s"), kind, fields);
        let id = create("project", json!({ "name": name, "domain_id": "default" }));
        let user = create("user", json!({ "name": name, "domain_id": "default", "password": PASSWORD }));
        let role = ADMIN.get(Service::Keystone, "/v3/roles?name=member")["roles"][0]["id"].take();
        let grant = format!("/v3/projects/{id}/users/{user}/roles/{}", role.as_str().unwrap());
        ADMIN.call("PUT", Service::Keystone, &grant, Value::Null);
        let project = Self { id, user: User::signed_in(&name), name, proxy: Proxy::start() };
        // Neutron makes a project's default security group when it is first asked for.
        project.user.get(Service::Neutron, "/v2.0/security-groups");
        project
    }

    /// A `clouds.yaml` with the cloud `lab`, which leads through the proxy.
    pub(super) fn clouds_yaml(&self) -> String {
        let auth = json!({
            "auth_url": format!("{}/v3", self.proxy.url(Service::Keystone)),
            "username": self.name,
            "password": PASSWORD,
            "project_name": self.name,
            "user_domain_name": "Default",
            "project_domain_name": "Default",
        });
        json!({ "clouds": { "lab": { "region_name": "RegionOne", "auth": auth } } }).to_string()
    }

    pub(super) fn inventory(&self) -> Inventory {
        let ids = |(service, path, key): (Service, &str, &'static str)| {
            // Neutron also shows what others share.
            let own =
                if service == Service::Neutron { format!("?project_id={}", self.id) } else { "".into() };
            let list = self.user.get(service, &format!("{path}{own}"));
            let items = list[key].as_array().unwrap().iter();
            (key, items.map(|item| item["id"].as_str().unwrap().to_owned()).collect::<BTreeSet<_>>())
        };
        RESOURCES.into_iter().map(ids).filter(|(_, ids)| !ids.is_empty()).collect()
    }
}
