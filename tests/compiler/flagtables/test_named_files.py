"""What a build knows of flags' words and of the files that flags name."""

import pytest

from tests.compiler.flagtables.support import binary, findings_of
from trustygen.compiler.flagtables.catalog import Catalog, shipped_folder
from trustygen.lab.learn.probe_values import file_versions, probe_words


def found(project, minor, component, flags, content=None, more=""):
    files = f"files: [{{path: /etc/kubernetes/own.yaml, content: {content!r}}}]".replace("'", '"') if content else ""
    project.spec(
        f'os: noble\nkubernetes: "1.{minor}"\ncomponents: {{{component}: {{flags: {flags}}}}}\n{files}\n{more}'
    )
    return [(finding.code, f"{finding.message} {finding.hint}") for finding in findings_of()]


def test_a_real_binary_gives_its_words_and_file_versions():
    real = binary(34, "kube-apiserver")
    shipped = Catalog(shipped_folder()).table("kube-apiserver", "1.34")
    words = probe_words(real, real.ask("--help"), shipped.flags)
    assert words["audit-log-format"] == ["json", "legacy"]
    assert words == shipped.words
    assert file_versions(real, shipped.flags)["audit-policy-file"] == ["v1"]


@pytest.mark.parametrize(
    ("component", "flag", "good", "bad"),
    [
        ("kube-apiserver", "audit-log-mode", "blocking-strict", "strict"),
        ("kube-apiserver", "authorization-mode", "Node,RBAC", "Node,RBAC,Web"),
        ("kube-scheduler", "logging-format", "json", "JSON"),
        ("kubelet", "enforce-node-allocatable", "pods", "pods,nodes"),
    ],
)
def test_a_word_that_a_flag_does_not_take_is_one_error(project, component, flag, good, bad):
    assert found(project, 34, component, f'{{{flag}: "{good}"}}') == []
    [(code, text)] = found(project, 34, component, f'{{{flag}: "{bad}"}}')
    assert code == "refused-setting"
    assert repr(bad.split(",")[-1]) in text


def test_an_api_version_is_judged_by_the_minor(project):
    flags, policy = "{audit-policy-file: /etc/kubernetes/own.yaml}", "apiVersion: audit.k8s.io/v1beta1\nkind: Policy\n"
    assert found(project, 23, "kube-apiserver", flags, policy) == []
    [(code, text)] = found(project, 34, "kube-apiserver", flags, policy)
    assert code == "unreadable-config"
    assert "audit.k8s.io/v1beta1" in text
    assert "it has v1;" in text


def test_a_file_that_is_not_yaml_is_refused_with_its_line(project):
    flags = "{encryption-provider-config: /etc/kubernetes/own.yaml}"
    [(code, text)] = found(project, 34, "kube-apiserver", flags, "kind: A\n  b: c\n")
    assert code == "unreadable-config"
    assert "line 2 of /etc/kubernetes/own.yaml" in text


@pytest.mark.parametrize(("name", "codes"), [("kube-scheduler", []), ("other", ["breaks-wiring"])])
def test_the_schedulers_file_must_name_its_kubeconfig(project, name, codes):
    content = f"clientConnection:\n  kubeconfig: /etc/kubernetes/{name}.kubeconfig\n"
    findings = found(project, 34, "kube-scheduler", "{config: /etc/kubernetes/own.yaml}", content)
    assert [code for code, _ in findings] == codes


def test_kubelet_is_told_of_a_file_that_nothing_supplies(project):
    flags = "{image-credential-provider-config: /etc/kubernetes/own.yaml}"
    assert {code for code, _ in found(project, 34, "kubelet", flags)} == {"file-out-of-reach"}
    assert found(project, 34, "kubelet", flags, more="files: [{path: /etc/kubernetes/own.yaml, secret: own}]") == []


def test_protected_kernel_defaults_must_be_set(project):
    flags, sysctls = "{protect-kernel-defaults: true}", "vm.overcommit_memory: 1, kernel.panic: 10"
    [(code, text)] = found(project, 34, "kubelet", flags, more=f"host: {{sysctls: {{{sysctls}}}}}")
    assert code == "kernel-defaults"
    assert text.endswith("add to host.sysctls: kernel.panic_on_oops: 1")
    assert found(project, 34, "kubelet", flags, more=f"host: {{sysctls: {{{sysctls}, kernel.panic_on_oops: 1}}}}") == []
