"""Records what the real programs say, for the cases to replay. It runs on a rehearsal's master, and damages it:

    trustygen rehearse exec master -- sh -c '. /opt/trustygen/lib.sh; unpack_agent; cd $AGENT; python3' <record.py

Its output is tests/agent/recorded/RUNTIME.json.
"""

import json
import os
import select
import socket
import subprocess
import threading
import time

from agent.base.machine import Machine
from agent.base.system import read_text, run, write_file
from agent.clients.containers import runtime_of
from agent.clients.runtime import RuntimeBroken
from agent.clients.web import Unreachable, connect_unix

MANIFESTS = "/etc/kubernetes/manifests/"
TAP = "/tmp/tap.sock"
machine = Machine()


def tapped(socket_path, action):
    """Each connection that `action(runtime)` makes: the first bytes sent, and all bytes received."""
    exchanges, listener = [], socket.socket(socket.AF_UNIX)
    run(["rm", "-f", TAP])
    listener.bind(TAP)
    listener.listen(1)

    def relay():
        while True:
            client, server = listener.accept()[0], connect_unix(socket_path, 10)
            exchanges.append({"request": "", "reply": ""})
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(65536)
                if not data:
                    break
                if source is server:
                    exchanges[-1]["reply"] += data.decode("latin-1")
                exchanges[-1]["request"] = exchanges[-1]["request"] or data.decode("latin-1")
                (client if source is server else server).sendall(data)

    threading.Thread(target=relay, daemon=True).start()
    runtime = runtime_of(machine)
    runtime.socket_path = TAP
    action(runtime)
    return exchanges


def crashed(runtime):
    found = runtime.containers("kube-system", "kube-scheduler-" + machine["NODE_NAME"])
    return [container for container in found if container.exit_code]


def without_cri():
    write_file(
        "/tmp/broken.toml", 'version = 2\n[plugins."io.containerd.grpc.v1.cri".containerd]\nsnapshotter = "absent"\n'
    )
    places = ["--root", "/tmp/root", "--state", "/tmp/state", "--address", "/tmp/broken.sock"]
    process = subprocess.Popen(["containerd", "--config", "/tmp/broken.toml"] + places, stderr=subprocess.DEVNULL)
    machine.clock.wait_until(60, lambda: os.path.exists("/tmp/broken.sock"))

    def check(runtime):
        try:
            runtime.check(10)
        except RuntimeBroken:
            return
        raise Unreachable("the CRI plugin has loaded")

    try:
        return tapped("/tmp/broken.sock", check)
    finally:
        process.kill()


def shortened(log):
    """Without the middle of a usage text."""
    lines = log.split("\n")
    return "\n".join(line[:200] for line in (lines[:8] + lines[-8:] if len(lines) > 16 else lines))


def add_pod(name, container):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}}
    write_file(MANIFESTS + name + ".manifest", json.dumps(pod))


run(machine.script("pause.sh", "1h"))
add_pod("agent", {"name": "Not_A_Name", "image": "unused"})
add_pod("big", {"name": "a", "image": "unused", "resources": {"requests": {"cpu": "900"}}})
scheduler = MANIFESTS + "kube-scheduler.manifest"
write_file(scheduler, read_text(scheduler).replace("--kubeconfig", "--no-such-flag"))
machine.clock.wait_until(
    120, lambda: any("no-such-flag" in runtime_of(machine).log(c) for c in crashed(runtime_of(machine)))
)
time.sleep(2)
real, kubelet = machine["RUNTIME_SOCKET"], run(["kubelet", "--nosystemd"])
recording = {
    "kubernetes": machine["KUBERNETES_VERSION"],
    "runtime": run(["dockerd" if machine["RUNTIME"] == "docker" else "containerd", "--version"]).output.strip(),
    "node": machine["NODE_NAME"],
    "time": time.time(),
    "check": tapped(real, lambda runtime: runtime.check(10)),
    "etcd": tapped(real, lambda runtime: runtime.containers("kube-system", "etcd-" + machine["NODE_NAME"])),
    "crashed": tapped(real, crashed),
    "crash_log": shortened(runtime_of(machine).log(crashed(runtime_of(machine))[0])),
    "kubelet_bad_flag": shortened(kubelet.errors + kubelet.output),
    "kubelet_log": [
        line for line in read_text("/var/log/kubelet.log").split("\n") if "agent.manifest" in line or "big-" in line
    ][:8],
}
if machine["RUNTIME"] == "containerd":
    recording["without_cri"] = without_cri()
print(json.dumps(recording, indent=1, sort_keys=True))
