"""The services, their addresses, and how their processes are made."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parent
HOST = "127.0.0.1"
REGION = "RegionOne"
PASSWORD = "openstack-lab"


class Service(NamedTuple):
    port: int
    catalog_type: str
    catalog_path: str
    wsgi_module: str


SERVICES = {
    "keystone": Service(15000, "identity", "/v3", "keystone.wsgi.api"),
    "neutron": Service(15001, "network", "", "neutron.wsgi.api"),
    "glance": Service(15002, "image", "", "glance.wsgi.api"),
    "placement": Service(15003, "placement", "", "placement.wsgi.api"),
    "nova": Service(15004, "compute", "/v2.1", "nova.wsgi.osapi_compute"),
    "octavia": Service(15005, "load-balancer", "", "octavia.wsgi.api"),
    "cinder": Service(15006, "block-storage", "/v3", "cinder.wsgi.api"),
}


def url(name: str) -> str:
    return f"http://{HOST}:{SERVICES[name].port}"


def database(name: str) -> str:
    """Relative to the state folder, because Nova stores this text and the folder is copied."""
    return f"sqlite:///{name}.db"


@dataclass(frozen=True)
class Lab:
    venv: Path
    state: Path

    def conf(self, name: str) -> Path:
        return self.state / ("glance-api.conf" if name == "glance" else f"{name}.conf")

    def log(self, name: str) -> Path:
        return self.state / f"{name}.log"

    def failure(self, name: str, what: str) -> SystemExit:
        end = self.log(name).read_text(errors="replace").splitlines()[-40:]
        return SystemExit("\n".join([f"{name} {what}. The end of its log:", *end]))

    def spawn(self, script: str, name: str) -> subprocess.Popen[bytes]:
        """Runs one of these scripts in the virtualenv, with nothing inherited from the caller."""
        env = {f"OS_{service.upper()}_CONFIG_DIR": str(self.state) for service in SERVICES} | {
            "PATH": f"{self.venv}/bin:/usr/bin:/bin",
            "HOME": str(self.state),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(SOURCE / "plugins"),
            "PYTHONPYCACHEPREFIX": str(self.venv / "bytecode"),
            "OPENBLAS_NUM_THREADS": "1",
            "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
            "OS_NOVA_CONFIG_FILES": f"{self.venv}/etc/nova/api-paste.ini;nova.conf",
            "OS_NOVA_DISABLE_EVENTLET_PATCHING": "1",
        }
        command = [self.venv / "bin/python", SOURCE / script, name]
        with self.log(name).open("ab") as log:
            return subprocess.Popen(
                command, env=env, cwd=self.state, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
