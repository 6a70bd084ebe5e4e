"""When the kube-proxy job takes its pod for up."""

import pytest

# Time stands still for 30 looks, and then the deadline has passed.
PATIENCE = 'wait_until() { shift; for _ in $(seq 30); do "$@" && return; done; }\n'
LINK = "/var/log/containers/kube-proxy-a_kube-system_kube-proxy-0.log"


@pytest.mark.parametrize(
    ("linked", "joined", "answers", "is_up"),
    [
        (True, True, True, True),
        (True, True, False, False),
        (True, False, False, True),
        (False, True, True, True),
        (False, True, False, False),
        (False, False, True, False),
    ],
)
def test_a_joined_machine_goes_by_the_probe_and_another_by_the_logs_link(box, linked, joined, answers, is_up):
    box.write_files(box.offer())
    box.put("/opt/trustygen/legacy.sh", f"{PATIENCE}curl() {{ {str(answers).lower()}; }}\n".encode())
    box.put("/var/lib/trustygen/facts.env", b"NODE_NAME=a\n")
    box.put("/run/trustygen/steps/kube-join", b"done 1 -\n" if joined else b"running 1 -\n")
    if linked:
        box.path(LINK).parent.mkdir(parents=True)
        box.path(LINK).symlink_to("absent")
    assert box.step("kube-proxy").startswith("done" if is_up else "failed kube-proxy-down")
