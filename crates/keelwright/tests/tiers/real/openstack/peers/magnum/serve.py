"""Serves Magnum's API and conductor from one process, so that they need no message broker.

Usage: serve.py PORT --config-file FILE
"""

import sys
from wsgiref.simple_server import make_server

from magnum.api import app
from magnum.common import rpc_service, service
from magnum.conductor.handlers import cluster_conductor, nodegroup_conductor
from magnum.conf import CONF
from magnum.db.sqlalchemy import models
from oslo_db.sqlalchemy import enginefacade


def serve(port: int, arguments: list[str]) -> None:
    service.prepare_service(["magnum", *arguments])
    # Magnum's migrations do not run on SQLite.
    models.Base.metadata.create_all(enginefacade.writer.get_engine())
    handlers = [cluster_conductor.Handler(), nodegroup_conductor.Handler()]
    conductor = rpc_service.Service.create(CONF.conductor.topic, "lab", handlers, binary="magnum-conductor")
    conductor.create_periodic_tasks()
    conductor.start()
    make_server("127.0.0.1", port, app.load_app()).serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2:])
