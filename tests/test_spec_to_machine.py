"""Awkward values reach a machine's files unchanged, and what cannot fit is refused at its line."""

import shlex
from pathlib import Path

import pytest

from tests.output import built_files, pod_command, written_files


def kubelet_words(project):
    return shlex.split(built_files(project)["/etc/trustygen/kubelet.command"], comments=True)


def refusal(project):
    report = project.json("build")
    (finding,) = report["findings"]
    assert (report["status"], Path("dist").exists()) == (1, False)
    return finding


def test_a_flag_with_a_redirection_in_it_stays_one_word(project):
    project.spec("components: {kubelet: {flags: {eviction-hard: 'imagefs.available<12%,memory.available<1Gi'}}}")
    assert "--eviction-hard=imagefs.available<12%,memory.available<1Gi" in kubelet_words(project)


@pytest.mark.parametrize("value", ["on", "no", "1.10"])
def test_a_label_keeps_its_spelling(project, value):
    project.spec(f"pools: {{default: {{labels: {{fast: {value}}}}}}}")
    (labels,) = (word for word in kubelet_words(project) if word.startswith("--node-labels="))
    assert f"fast={value}" in labels.removeprefix("--node-labels=").split(",")


def test_an_unquoted_minor_keeps_its_last_zero(project):
    project.spec("os: noble\nkubernetes: 1.30")
    assert "KUBERNETES_VERSION=v1.30." in built_files(project)["/etc/trustygen/release.env"]


def test_a_hidden_flag_reaches_its_component(project):
    project.spec("components: {kube-apiserver: {flags: {target-ram-mb: 600}}}")
    assert "--target-ram-mb=600" in pod_command(built_files(project, "master"), "kube-apiserver")


def test_a_file_is_no_template_and_keeps_its_bytes_and_mode(project):
    project.spec("""files: [{path: /etc/issue, content: "São Paulo's {{ host }} & $HOME\\n", mode: 0640}]""")
    assert project.json("build")["ok"]
    written = written_files(Path("dist/node/cloud-config.yaml").read_bytes())
    assert written["/etc/issue"] == ("São Paulo's {{ host }} & $HOME\n".encode(), 0o640)


def test_a_variable_that_nothing_sets_is_found_in_the_users_pod(project):
    project.spec("pods: [{file: probe.yaml}]")
    project.write(
        "probe.yaml",
        """
        apiVersion: v1
        kind: Pod
        metadata: {name: probe}
        spec:
          containers:
            - name: probe
              image: example.com/probe:{{ probe_tag }}
        """,
    )
    finding = refusal(project)
    assert (finding["code"], finding["file"], finding["line"]) == ("unset-variable", "probe.yaml", 7)
    assert "probe_tag" in finding["message"]


def test_user_data_that_cannot_hold_what_fetches_the_release_names_the_limit(project):
    project.write(
        "ca.pem", (Path(__file__).parents[1] / "examples/production/files/corporate-ca.pem").read_bytes() * 500
    )
    project.spec("name: demo\nhost: {ca_certificates: [ca.pem]}")
    finding = project.json("build", "--role", "node")["findings"][0]
    assert finding["code"] == "user-data-too-large"
    assert "262,144" in finding["message"]


def test_names_that_fit_alone_may_not_fit_together(project):
    project.spec(f"name: {'c' * 30}\npools:\n  {'p' * 20}: {{}}")
    finding = refusal(project)
    assert (finding["code"], finding["line"]) == ("name-too-long", 1)
