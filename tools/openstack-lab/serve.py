"""Serves one service. Runs in the virtualenv, in the state folder.

Messages between a service's parts stay in memory, so its workers are threads beside its API.
"""

import importlib
import os
import sys
import threading
import time
import traceback
from typing import Any

from cheroot import wsgi
from client import answers
from layout import HOST, SERVICES
from loopback import confine_to_loopback
from sqlalchemy import Engine, event, orm


@event.listens_for(Engine, "connect")
def wait_when_busy(connection: Any, _record: Any) -> None:
    connection.execute("PRAGMA busy_timeout=60000")


@event.listens_for(Engine, "before_cursor_execute", retval=True)
def begin_on_write(
    _connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, _many: bool
) -> tuple[str, Any]:
    """Makes writers queue for SQLite's lock instead of failing.

    SQLite refuses at once to turn a reader into a writer if another connection wrote meanwhile. So a
    transaction is put off until its first write or SELECT FOR UPDATE, and takes the lock then.
    """
    if statement == "BEGIN":
        return "SELECT 1", parameters
    if not cursor.connection.in_transaction:
        query = getattr(context, "invoked_statement", None)
        writes = statement.lstrip().upper().startswith(("INSERT", "UPDATE", "DELETE", "SAVEPOINT"))
        if writes or getattr(query, "_for_update_arg", None) is not None:
            cursor.execute("BEGIN IMMEDIATE")
    return statement, parameters


def prepare_octavia() -> None:
    """Undoes Octavia's default pool_timeout, which the pool used for SQLite rejects."""
    from octavia.common import config  # noqa: F401 (sets that default)
    from oslo_config import cfg

    cfg.CONF.set_override("pool_timeout", None, group="database")
    sys.argv += ["--config-file", "octavia.conf"]


def prepare_cinder() -> None:
    """Gives Cinder real threads. It asks for green ones, which nothing here would run."""
    from oslo_service import backend

    backend.init_backend(backend.BackendType.THREADING)
    import oslo_messaging  # Only now: importing it picks a backend.

    get_server = oslo_messaging.get_rpc_server
    oslo_messaging.get_rpc_server = lambda *args, **options: get_server(
        *args, **options | {"executor": "threading"}
    )
    sys.argv += ["--config-file", "cinder.conf"]


def start_nova_workers() -> None:
    from nova import context, service
    from nova.compute import rpcapi
    from nova.objects import host_mapping

    while not (answers("placement") and answers("neutron")):
        time.sleep(0.2)
    service.Service.create(binary="nova-conductor", topic="conductor").start()
    service.Service.create(binary="nova-scheduler", topic="scheduler").start()
    service.Service.create(
        binary="nova-compute", topic=rpcapi.RPC_TOPIC, topic_alt=rpcapi.RPC_TOPIC_ALT
    ).start()
    host_mapping.discover_hosts(context.get_admin_context())


def start_octavia_worker() -> None:
    from octavia.controller.queue.v2 import consumer
    from oslo_config import cfg

    consumer.ConsumerService(0, cfg.CONF).run()


def start_cinder_workers() -> None:
    from cinder import service

    service.Service.create(binary="cinder-scheduler").start()
    service.Service.create(binary="cinder-volume", host="lab@fake", service_name="fake").start()


def end_with_the_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve(name: str) -> None:
    sys.argv = [name]
    if prepare := {"octavia": prepare_octavia, "cinder": prepare_cinder}.get(name):
        prepare()
    application = importlib.import_module(SERVICES[name].wsgi_module).application
    orm.configure_mappers()  # Otherwise Neutron answers 500 if its first query lists ports.
    workers = {"nova": start_nova_workers, "octavia": start_octavia_worker, "cinder": start_cinder_workers}
    if start_workers := workers.get(name):
        start_workers()
    wsgi.Server((HOST, SERVICES[name].port), application, numthreads=8, request_queue_size=128).start()


if __name__ == "__main__":
    confine_to_loopback()
    threading.Thread(target=end_with_the_parent, args=[os.getppid()], daemon=True).start()
    try:
        serve(sys.argv[1])
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # Worker threads would keep a failed service alive.
