"""The services' configuration files."""

from layout import HOST, PASSWORD, REGION, Lab, database, url

Sections = dict[str, dict[str, object]]

ACCOUNT: dict[str, object] = {
    "auth_type": "password",
    "auth_url": url("keystone") + "/v3",
    "region_name": REGION,
    "username": "admin",
    "password": PASSWORD,
    "project_name": "admin",
    "user_domain_id": "default",
    "project_domain_id": "default",
}


def write_settings(lab: Lab) -> None:
    for name, own in own_settings(lab).items():
        sections = shared_settings(lab, name)
        for section, options in own.items():
            sections.setdefault(section, {}).update(options)
        with lab.conf(name).open("w") as file:
            for section, options in sections.items():
                file.write(f"[{section}]\n")
                file.writelines(f"{option} = {value}\n" for option, value in options.items())


def shared_settings(lab: Lab, name: str) -> Sections:
    return {
        "DEFAULT": dict(host="lab", transport_url="fake:/", state_path=lab.state, log_options=False),
        "database": dict(connection=database(name), sqlite_synchronous=False),
        "oslo_concurrency": dict(lock_path=lab.state / "locks"),
        "oslo_messaging_notifications": dict(driver="noop"),
        "keystone_authtoken": dict(
            ACCOUNT, www_authenticate_uri=ACCOUNT["auth_url"], service_token_roles_required=True
        ),
        "service_user": dict(ACCOUNT, send_service_user_token=True),
    }


def own_settings(lab: Lab) -> dict[str, Sections]:
    return {
        "keystone": {
            "identity": dict(password_hash_rounds=4),
            "cache": dict(enabled=True, backend="oslo_cache.dict"),
            "token": dict(expiration=86400),
            "fernet_tokens": dict(key_repository=lab.state / "fernet"),
            "fernet_receipts": dict(key_repository=lab.state / "fernet"),
            "credential": dict(key_repository=lab.state / "credential"),
        },
        "neutron": {
            "DEFAULT": dict(
                core_plugin="ml2",
                service_plugins="router,trunk",
                api_paste_config=lab.venv / "etc/neutron/api-paste.ini",
                rpc_workers=0,
                dhcp_agent_notification=False,
                network_auto_schedule=False,
                router_auto_schedule=False,
                notify_nova_on_port_status_changes=False,
            ),
            "ml2": dict(
                type_drivers="flat,local",
                tenant_network_types="local",
                mechanism_drivers="lab",
                extension_drivers="port_security",
            ),
            "nova": ACCOUNT,
        },
        "glance": {
            "DEFAULT": dict(enabled_backends="file:file", enabled_import_methods="[]"),
            "paste_deploy": dict(flavor="keystone", config_file=lab.venv / "etc/glance/glance-api-paste.ini"),
            "glance_store": dict(default_backend="file"),
            "file": dict(filesystem_store_datadir=lab.state / "images"),
            "os_glance_staging_store": dict(filesystem_store_datadir=lab.state / "staging"),
            "os_glance_tasks_store": dict(filesystem_store_datadir=lab.state / "tasks"),
        },
        "placement": {"placement_database": dict(connection=database("placement"))},
        "nova": {
            "DEFAULT": dict(
                compute_driver="fake.FakeDriverWithoutFakeNodes",
                my_ip=HOST,
                vif_plugging_timeout=0,
                vif_plugging_is_fatal=False,
                sync_power_state_interval=-1,
            ),
            "api_database": dict(connection=database("nova_api")),
            "vnc": dict(enabled=False),
            "neutron": ACCOUNT,
            "placement": ACCOUNT,
            "cinder": dict(ACCOUNT, catalog_info="block-storage::publicURL"),
        },
        "octavia": {
            "oslo_messaging": dict(topic="octavia"),
            "controller_worker": dict(
                amphora_driver="amphora_noop_driver",
                compute_driver="compute_noop_driver",
                image_driver="image_noop_driver",
                network_driver="lab",
                client_ca=lab.state / "ca.pem",
            ),
            "certificates": dict(
                cert_manager="noop_cert_manager",
                ca_certificate=lab.state / "ca.pem",
                ca_private_key=lab.state / "ca.key",
            ),
            "service_auth": ACCOUNT,
            "neutron": ACCOUNT,
        },
        "cinder": {
            "DEFAULT": dict(
                api_paste_config=lab.venv / "etc/cinder/api-paste.ini",
                resource_query_filters_file=lab.venv / "etc/cinder/resource_filters.json",
                enabled_backends="fake",
                my_ip=HOST,
                glance_api_servers=url("glance"),
                verify_glance_signatures="disabled",
            ),
            "fake": dict(volume_driver="lab_cinder.Diskless", target_helper="fake", lvm_type="default"),
            "nova": ACCOUNT,
        },
    }
