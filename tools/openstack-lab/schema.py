"""Creates one service's database. Runs in the virtualenv, in the state folder."""

import datetime
import importlib
import os
import sys
from pathlib import Path

from layout import PASSWORD, REGION, Lab, database, url
from loopback import confine_to_loopback


def manage(name: str, *arguments: str) -> None:
    """Runs a management command in a fork, since each parses its options only once."""
    pid = os.fork()
    if pid == 0:
        conf = Lab(Path(sys.prefix), Path.cwd()).conf(name)
        sys.argv = [f"{name}-manage", "--config-file", str(conf), *arguments]
        sys.exit(importlib.import_module(f"{name}.cmd.manage").main())
    if os.waitpid(pid, 0)[1]:
        sys.exit(f"{name}-manage {arguments[0]} failed")


def keystone() -> None:
    owner = ["--keystone-user", str(os.getuid()), "--keystone-group", str(os.getgid())]
    endpoint = url("keystone") + "/v3"
    manage("keystone", "db_sync")
    manage("keystone", "fernet_setup", *owner)
    manage("keystone", "credential_setup", *owner)
    settings = {"password": PASSWORD, "region-id": REGION, "public-url": endpoint, "internal-url": endpoint}
    manage("keystone", "bootstrap", *(f"--bootstrap-{flag}={value}" for flag, value in settings.items()))


def nova() -> None:
    manage("nova", "api_db", "sync")
    manage("nova", "cell_v2", "map_cell0", "--database_connection", database("nova_cell0"))
    manage("nova", "cell_v2", "create_cell", "--name", "cell1")
    manage("nova", "db", "sync")


def neutron() -> None:
    """From the models, because the migrations do not run on SQLite."""
    import sqlalchemy
    from neutron.db.migration.models import head

    head.get_metadata().create_all(sqlalchemy.create_engine(database("neutron")))


def octavia() -> None:
    """From the models too, with the lookup tables that the migrations would fill."""
    import sqlalchemy.orm
    from octavia.common import constants
    from octavia.db import base_models, models

    engine = sqlalchemy.create_engine(database("octavia"))
    base_models.BASE.metadata.create_all(engine)
    lookup_tables = {
        models.ProvisioningStatus: constants.SUPPORTED_PROVISIONING_STATUSES,
        models.OperatingStatus: constants.SUPPORTED_OPERATING_STATUSES,
        models.HealthMonitorType: constants.SUPPORTED_HEALTH_MONITOR_TYPES,
        models.Algorithm: constants.SUPPORTED_LB_ALGORITHMS,
        models.Protocol: constants.SUPPORTED_PROTOCOLS,
        models.SessionPersistenceType: constants.SUPPORTED_SP_TYPES,
        models.AmphoraRoles: constants.SUPPORTED_AMPHORA_ROLES,
        models.LBTopology: constants.SUPPORTED_LB_TOPOLOGIES,
        models.VRRPAuthMethod: constants.SUPPORTED_VRRP_AUTH,
        models.L7RuleType: constants.SUPPORTED_L7RULE_TYPES,
        models.L7RuleCompareType: constants.SUPPORTED_L7RULE_COMPARE_TYPES,
        models.L7PolicyAction: constants.SUPPORTED_L7POLICY_ACTIONS,
        models.ClientAuthenticationMode: constants.SUPPORTED_CLIENT_AUTH_MODES,
    }
    with sqlalchemy.orm.Session(engine) as session, session.begin():
        session.add_all(model(name=name) for model, names in lookup_tables.items() for name in names)
    create_amphora_authority()


def create_amphora_authority() -> None:
    """Octavia signs a certificate for each amphora, even a no-op one."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=openstack-lab")
    now = datetime.datetime.now(datetime.UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=now,
        not_valid_after=now + datetime.timedelta(days=3650),
    ).sign(key, SHA256())
    Path("ca.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    Path("ca.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


if __name__ == "__main__":
    confine_to_loopback()
    service = sys.argv[1]
    if special := {"keystone": keystone, "nova": nova, "neutron": neutron, "octavia": octavia}.get(service):
        special()
    else:
        manage(service, "db", "sync")
