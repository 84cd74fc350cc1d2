"""Stands in for Neutron's agents."""

from typing import Any

from neutron.services.trunk.drivers.base import DriverBase
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.plugins.ml2 import api


class AcceptTrunks(DriverBase):
    is_loaded = True


class BindEverything(api.MechanismDriver):
    """Does the agents' bookkeeping: binds ports, accepts trunks and sets the status of floating IPs."""

    connectivity = "l2"

    def initialize(self) -> None:
        self.trunks = AcceptTrunks("lab", ("other",), ("vlan",), can_trunk_bound_port=True)
        for event in (events.AFTER_CREATE, events.AFTER_UPDATE):
            registry.subscribe(self.set_status, resources.FLOATING_IP, event)

    def set_status(self, _resource: str, _event: str, l3: Any, payload: Any) -> None:
        associated = payload.metadata.get("association_event")
        if associated is not None:
            status = "ACTIVE" if associated else "DOWN"
            l3.update_floatingip_status(payload.context.elevated(), payload.resource_id, status)

    def bind_port(self, context: Any) -> None:
        segment = context.segments_to_bind[0]["id"]
        context.set_binding(segment, "other", {"port_filter": True}, status="ACTIVE")
