"""What a new cloud holds."""

from client import Admin
from layout import REGION, SERVICES, url


def seed_catalog() -> None:
    admin = Admin()
    for name, service in SERVICES.items():
        if name == "keystone":
            continue
        fields = {"name": name, "type": service.catalog_type}
        endpoint = {
            "service_id": admin.create("keystone", "/v3/services", "service", fields),
            "region_id": REGION,
            "url": url(name) + service.catalog_path,
        }
        for interface in ("public", "internal"):
            admin.create("keystone", "/v3/endpoints", "endpoint", endpoint | {"interface": interface})

    def find(kind: str, name: str) -> str:
        return admin.call("GET", "keystone", f"/v3/{kind}?name={name}")[kind][0]["id"]

    # The services call each other as admin, and some of those calls need the role "service".
    project, user, role = find("projects", "admin"), find("users", "admin"), find("roles", "service")
    admin.call("PUT", "keystone", f"/v3/projects/{project}/users/{user}/roles/{role}")


def seed_resources() -> None:
    admin = Admin()
    external = {
        "router:external": True,
        "provider:network_type": "flat",
        "provider:physical_network": "public",
    }
    network = admin.create("neutron", "/v2.0/networks", "network", {"name": "public"} | external)
    subnet = {"network_id": network, "cidr": "203.0.113.0/24", "ip_version": 4, "enable_dhcp": False}
    admin.create("neutron", "/v2.0/subnets", "subnet", {"name": "public"} | subnet)

    # On a real cloud, a migration adds these: every new security group allows all outgoing traffic.
    for ethertype in ("IPv4", "IPv6"):
        rule = {
            "direction": "egress",
            "ethertype": ethertype,
            "used_in_default_sg": True,
            "used_in_non_default_sg": True,
        }
        admin.create("neutron", "/v2.0/default-security-group-rules", "default_security_group_rule", rule)

    admin.create("nova", "/v2.1/flavors", "flavor", {"name": "m1.small", "vcpus": 2, "ram": 2048, "disk": 20})
    image = {"name": "node", "visibility": "public", "disk_format": "raw", "container_format": "bare"}
    # Magnum picks its driver by the distribution.
    image_id = admin.call("POST", "glance", "/v2/images", image | {"os_distro": "ubuntu"})["id"]
    admin.call("PUT", "glance", f"/v2/images/{image_id}/file", bytes(1024))
