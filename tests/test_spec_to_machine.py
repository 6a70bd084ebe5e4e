"""Awkward values reach a machine's files unchanged, and what cannot fit is refused at its line."""

import shlex
import ssl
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
    pem = (Path(__file__).parents[1] / "examples/production/files/corporate-ca.pem").read_text()
    der = ssl.PEM_cert_to_DER_cert(pem[pem.index("-----BEGIN") :])
    # Copies would count once, so each ends in another signature.
    project.write("ca.pem", "".join(ssl.DER_cert_to_PEM_cert(der[:-2] + n.to_bytes(2, "big")) for n in range(600)))
    project.spec("name: demo\nhost: {ca_certificates: [ca.pem]}")
    finding = project.json("build", "--role", "node")["findings"][0]
    assert finding["code"] == "user-data-too-large"
    assert "262,144" in finding["message"]


def test_names_that_fit_alone_may_not_fit_together(project):
    project.spec(f"name: {'c' * 30}\npools:\n  {'p' * 20}: {{}}")
    finding = refusal(project)
    assert (finding["code"], finding["line"]) == ("name-too-long", 1)


def test_a_diff_names_the_role_that_only_one_build_has(project):
    project.spec("name: demo")
    project.run("build", "--role", "master", "-o", "old")
    output = project.run("diff", "old", "--set", "pools.default.size=5").output
    assert "The role node is not compared" in output and "No changes" not in output


@pytest.mark.parametrize(("role", "scope"), [("master", "storage-rw"), ("node", "storage-ro")])
def test_exported_metadata_asks_for_the_scope_that_backups_need(project, role, scope):
    project.spec("name: demo\ngce: {bucket: 'gs://bucket/r'}\nmaster: {backup: {every: 1h}}")
    project.run("secrets", "init")
    assert f"--scopes {scope}" in project.run("export", "metadata", "--role", role, "-o", "out").output
