"""Validates and reads a user data file with cloud-init's own code, and prints what a host would get.

This calls the function behind `cloud-init schema`, because newer releases of that command first look for a
datasource.
"""

import json
import sys
from pathlib import Path

from cloudinit import safeyaml, util
from cloudinit.config import cc_write_files, schema
from cloudinit.handlers.jinja_template import render_jinja_payload

source = Path(sys.argv[1])
instance = {"ds": {"meta_data": {"hostname": "web-0"}}}
rendered = source.with_name("rendered")
rendered.write_bytes(render_jinja_payload(source.read_bytes().decode(), source.name, instance).encode())
schema.validate_cloudconfig_file(str(rendered), schema.get_schema())

config = safeyaml.load(rendered.read_bytes())
files = {}
for file in config["write_files"]:
    content = cc_write_files.extract_contents(
        file["content"], cc_write_files.canonicalize_extraction(file.get("encoding"))
    )
    files[file["path"]] = list(util.encode_text(content))
scripts = [util.shellify(config[module]) for module in ("bootcmd", "runcmd")]
source.with_name("host.json").write_text(json.dumps({"files": files, "scripts": scripts}))
