"""Reads a JSON list of bootstrap data from stdin, and prints what each means to a host."""

import base64
import json
import re
import sys
from typing import Any
from urllib.parse import unquote_to_bytes

import yaml
from cloudinit import util
from cloudinit.config import cc_write_files
from cloudinit.handlers.jinja_template import render_jinja_payload

INSTANCE = {"ds": {"meta_data": {"hostname": "web-0"}}}
DURATION = re.compile(r"(?=\d)(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?")


def meaning(value: Any, name: str = "") -> Any:
    """Leaves out what Go and Python read as unset, and counts durations in seconds."""
    if isinstance(value, dict):
        fields = {key: meaning(field, key) for key, field in value.items()}
        fields = {key: field for key, field in fields.items() if field not in ({}, "", None, False)}
        # This one makes a control plane even if it is empty.
        return {"isSet": True, **fields} if name == "controlPlane" else fields
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if isinstance(value, str) and (parts := DURATION.fullmatch(value)):
        hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        return f"{hours * 3600 + minutes * 60 + seconds}s"
    return value


def commands(script: str) -> list[str]:
    return [" ".join(command.split()) for command in re.split(r"\n| && ", script) if command.strip()]


def content(path: str, data: bytes) -> Any:
    text = data.decode(errors="replace")
    if "\ncurrent-context: " in text:
        return {"apiVersion": "v1", "kind": "Config", **yaml.safe_load(text)}
    if re.search(r"^kind: (Init|Join)Configuration$", text, re.MULTILINE):
        return {document.pop("kind"): document for document in yaml.safe_load_all(text) if document}
    if path == "/etc/ntp.conf":
        return [line for line in text.splitlines() if line.startswith("server ")]
    if path == "/run/cluster-api/placeholder":
        return None
    return commands(text) if path == "/etc/kubeadm.sh" else text


def cloud_config(data: str) -> Any:
    config = yaml.safe_load(render_jinja_payload(data, "data", INSTANCE))
    files = {}
    for file in config.pop("write_files"):
        path, steps = file.pop("path"), cc_write_files.canonicalize_extraction(file.pop("encoding", None))
        decoded = util.encode_text(cc_write_files.extract_contents(file.pop("content", ""), steps))
        files[path] = {**file, "content": content(path, decoded)}
    return {**config, "files": files, "runcmd": [commands(command) for command in config["runcmd"]]}


def unit_settings(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(?!Description)(\w+) ?= ?(?:/bin/bash )?(.*)$", text, re.MULTILINE))


def ignition(data: str) -> Any:
    config = json.loads(data)
    files = {}
    for file in config["storage"].pop("files"):
        path, (media_type, text) = file.pop("path"), file.pop("contents").get("source", ",").split(",", 1)
        decoded = base64.b64decode(text) if media_type.endswith("base64") else unquote_to_bytes(text)
        root = {"name": "root"}
        files[path] = {"user": root, "group": root, **file, "content": content(path, decoded)}
    units = {
        unit.pop("name"): {**unit, "contents": unit_settings(unit.get("contents", ""))}
        for unit in config["systemd"].pop("units")
    }
    return {**config, "files": files, "units": units}


def read(data: str) -> Any:
    try:
        return meaning(ignition(data) if data.startswith("{") else cloud_config(data))
    except yaml.YAMLError as error:
        return {"failure": f"no valid YAML: {type(error).__name__}"}


json.dump([read(data) for data in json.load(sys.stdin)], sys.stdout)
