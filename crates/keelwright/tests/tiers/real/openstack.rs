//! Real OpenStack API services, from `tools/openstack-lab`.

mod cluster;
mod cluster_sweep;
mod cluster_templates;
mod lab;
mod machines;
mod ownership;
mod peers;
mod project;
mod proxy;
mod scene;
mod takeover;

use serde_json::json;

use lab::in_lab;
use project::Project;
use proxy::{Fate, Service};

/// The other tests prove nothing unless faults really strike and leaks really show.
#[test]
#[ignore = "real"]
fn a_lost_reply_leaves_a_resource_that_the_inventory_shows_and_a_failed_request_none() {
    in_lab(|| {
        let project = Project::new();
        let before = project.inventory();
        let create_network = || {
            project.user.post_through(
                &project.proxy,
                Service::Neutron,
                "/v2.0/networks",
                json!({ "network": {} }),
            )
        };

        project.proxy.strike(|_| Fate::fails(503));
        assert_eq!(create_network(), Some(503));
        assert_eq!(project.inventory(), before);

        project.proxy.strike(|_| Fate::LosesReply);
        assert_eq!(create_network(), None);
        assert_eq!(project.inventory()["networks"].len(), 1);
        assert_eq!(project.proxy.mutations().len(), 2);
    });
}
