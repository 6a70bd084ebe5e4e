"""Reports as a machine writes them."""

import time

BOOT = "11111111-1111-1111-1111-111111111111"
NEXT_BOOT = "22222222-2222-2222-2222-222222222222"


def report_text(state="ready gate -", *lines, age=0, boot=BOOT, release="r1", role="node default"):
    head = [f"time {int(time.time() - age)} 50", f"boot {boot}", f"release {release}", f"role {role}", "heartbeat 60"]
    return "\n".join(["trustygen-report 1", *head, f"state {state}", *lines, "end", ""])
