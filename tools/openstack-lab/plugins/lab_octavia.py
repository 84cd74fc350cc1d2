"""Stands in for the network of Octavia's amphorae."""

from collections.abc import Callable
from typing import Any

from octavia.network.drivers.neutron.allowed_address_pairs import AllowedAddressPairsDriver
from octavia.network.drivers.noop_driver.driver import NoopNetworkDriver

Getter = Callable[..., Any]


class RealVip(NoopNetworkDriver):
    """A real Neutron port for the virtual IP, and none for the amphorae."""

    def __init__(self) -> None:
        super().__init__()
        real = AllowedAddressPairsDriver()
        for method in ("allocate_vip", "deallocate_vip", "update_vip_sg", "update_vip"):
            setattr(self, method, getattr(real, method))
        for method in ("get_network", "get_subnet", "get_port"):
            setattr(self, method, real_for_the_api(getattr(real, method), getattr(self, method)))


def real_for_the_api(real: Getter, fake: Getter) -> Getter:
    """Only the API passes a context, and it must check its input against Neutron."""
    return lambda id, context=None: real(id, context=context) if context else fake(id)
