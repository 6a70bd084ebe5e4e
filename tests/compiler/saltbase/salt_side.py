"""Run by Salt's own Python: salt_side.py CONFIG_FOLDER OUT PREFIX...

It renders what the highstate would write below the prefixes into OUT, and applies no state.
"""

import sys
from pathlib import Path

import salt.client
import salt.config

config, out, *prefixes = sys.argv[1:]
caller = salt.client.Caller(mopts=salt.config.minion_config(f"{config}/minion"))
for state_id, state in caller.cmd("state.show_highstate").items():
    items = state.get("file", [])
    arguments = {key: value for item in items if isinstance(item, dict) for key, value in item.items()}
    name = arguments.get("name", state_id)
    if "managed" in items and name.startswith(tuple(prefixes)):
        target = Path(out + name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if arguments.get("template"):
            written = caller.cmd("cp.get_template", arguments["source"], str(target), **arguments.get("context", {}))
        else:
            written = caller.cmd("cp.get_file", arguments["source"], str(target))
        assert written, name
