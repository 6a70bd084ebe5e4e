"""Host settings, pools' own settings, secrets, and what each file restarts."""

import json
import shlex
import ssl
from pathlib import Path

import pytest
import yaml

import trustygen
from tests.output import only_finding, released

EXAMPLE = Path(__file__).parents[3] / "examples" / "production"
CA = (EXAMPLE / "files" / "corporate-ca.pem").read_text()
AUDIT = "components: {kube-apiserver: {flags: {audit-policy-file: /etc/kubernetes/audit.yaml, %s}}}\n" + (
    f"files: [{{path: /etc/kubernetes/audit.yaml, file: '{EXAMPLE}/files/audit.yaml'}}]"
)


def variables(files, path="/etc/trustygen/release.env"):
    return dict(word.split("=", 1) for word in shlex.split(files[path].content.decode()) if "=" in word)


def pod(files, name="kube-apiserver"):
    return yaml.safe_load(files[f"/etc/kubernetes/manifests/{name}.manifest"].content)["spec"]


@pytest.mark.parametrize("system", ["trusty", "bookworm"])
@pytest.mark.parametrize("layer", [None, *sorted((EXAMPLE / "layers").iterdir())], ids=lambda path: path and path.stem)
def test_the_production_example_is_clean(system, layer):
    assert trustygen.check(EXAMPLE / "cluster.yaml", *filter(None, [layer]), overrides=[f"os={system}"]) == []


def test_a_group_lies_over_the_cluster(project):
    project.spec("""
        host: {sysctls: {vm.swappiness: 1, net.ipv4.tcp_rmem: "1  2 3"}, modules: ip_vs}
        components:
          kubelet:
            log_level: 3
            flags: {max-pods: 20, image-gc-high-threshold: 90}
            config: {evictionHard: {memory.available: 1Gi}}
        master: {host: {modules: dummy}}
        pools:
          plain:
          own:
            host: {sysctls: {vm.swappiness: 2}}
            components: {kubelet: {flags: {max-pods: 30}, config: {evictionHard: {nodefs.available: 5%}}}}
    """)
    plain, own = released("node-plain"), released("node-own")
    assert plain["/etc/trustygen/sysctls"].content == b"net.ipv4.tcp_rmem 1 2 3\nvm.swappiness 1\n"
    assert own["/etc/trustygen/sysctls"].content == b"net.ipv4.tcp_rmem 1 2 3\nvm.swappiness 2\n"
    assert own["/etc/trustygen/sysctls"].restarts == ("kube-prepare",)
    assert (variables(own)["MODULES"], variables(released("master"))["MODULES"]) == ("ip_vs", "dummy ip_vs")
    flags = variables(own, "/etc/trustygen/kubelet.command")
    assert (flags["--max-pods"], flags["--image-gc-high-threshold"], flags["--v"]) == ("30", "90", "3")
    assert variables(plain, "/etc/trustygen/kubelet.command")["--max-pods"] == "20"
    limits = json.loads(own["/etc/kubernetes/kubelet.yaml"].content)["evictionHard"]
    assert limits == {"memory.available": "1Gi", "nodefs.available": "5%"}


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("components: {kubelet: {flags: {max-podz: 3}}}", "unknown-flag"),
        ("components: {kubelet: {flags: {node-labels: kubernetes.io/a=b}}}", "reserved-label"),
        ("components: {etcd: {debug: true}}", "unknown-key"),
        ("components: {kublet: {flags: {v: 1}}}", "unknown-key"),
        ("host: {sysctls: {net.ipv4.ip_forward: 0}}", "harmful-sysctl"),
        ("host: {sysctls: {net/../../a: 1}}", "bad-value"),
        ('host: {sysctls: {vm.swappiness: "1\\nvm.a 2"}}', "bad-value"),
        ("host: {modules: ['a b=1']}", "bad-value"),
        ("host: {proxy: {except: [a]}}", "missing-key"),
        ("host: {proxy: 'http://a/proxy.pac'}", "bad-value"),
        ("host: {proxy: {url: a, except: 'b c'}}", "bad-value"),
        ("host: {ca_certificates: cluster.yaml}", "not-a-certificate"),
    ],
)
def test_a_mistake_in_a_pool_is_shown_at_its_line(project, line, code):
    project.spec(f"components: {{kubelet: {{flags: {{max-pods: 9}}}}}}\npools:\n  web:\n    {line}")
    assert [(f.code, f.origin.line) for f in trustygen.check() if f.severity == "error"] == [(code, 4)]


@pytest.mark.parametrize(
    "saved",
    [CA.encode(), f"Bag Attributes\n{CA}{CA}".replace("\n", "\r\n").encode("utf-16"), ssl.PEM_cert_to_DER_cert(CA)],
    ids=["pem", "windows", "der"],
)
def test_certificates_reach_the_host_and_the_control_plane(project, saved):
    project.write("ca.crt", saved)
    project.spec("host: {ca_certificates: ca.crt}")
    files = released("master")
    bundle = files["/etc/trustygen/ca-certificates.pem"]
    assert bundle.content == CA.encode()
    assert bundle.restarts == ("docker", "kube-apiserver", "kube-controller-manager", "kube-prepare", "kubelet")
    assert {"name": "ca-certificates", "hostPath": {"path": bundle.path, "type": "File"}} in pod(files)["volumes"]


def test_a_key_beside_the_certificate_is_refused(project):
    project.write("ca.pem", CA + "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n")
    project.spec("host: {ca_certificates: ca.pem}")
    assert "private key" in only_finding().message


def test_the_proxy_reaches_whatever_calls_out(project):
    project.spec("host: {proxy: {url: 'proxy:3128', except: ['*.Example.com']}}\njobs: [{name: a, run: a}]")
    files = released("master")
    exceptions = variables(files)["PROXY_EXCEPT"]
    assert variables(files)["PROXY_URL"] == "http://proxy:3128"
    wanted = ".example.com localhost 127.0.0.1 169.254.169.254 metadata.google.internal 10.0.0.0/20 10.64.0.0/14"
    assert {*wanted.split(), "10.96.0.0/16", "10.0.0.10", ".svc", ".cluster.local"} <= set(exceptions.split(","))
    environments = [variables(files, f"/etc/trustygen/{name}.command") for name in ("docker", "kubelet", "jobs/a")]
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        environments.append({item["name"]: item["value"] for item in pod(files, name)["containers"][0]["env"]})
    assert {(e["HTTPS_PROXY"], e["http_proxy"], e["NO_PROXY"]) for e in environments} == {
        ("http://proxy:3128", "http://proxy:3128", exceptions)
    }


def test_a_secret_file_is_only_named(project):
    project.spec("files: [{path: /var/lib/kubelet/config.json, secret: login, roles: node}]")
    files = released()
    assert files["/etc/trustygen/secret-files"].content == b"login 0600 kubelet /var/lib/kubelet/config.json\n"
    assert "/var/lib/kubelet/config.json" not in files
    assert "/etc/trustygen/secret-files" not in released("master")


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ("files: [{path: /opt/a, secret: a, content: b}]", "conflicting-keys"),
        ("files: [{path: /opt/a, secret: a}, {path: /opt/a, content: b}]", "file-collision"),
        ("files: [{path: /etc/kubernetes/pki/ca.key, secret: a}]", "file-collision"),
        ("files: [{path: /opt/a, secret: ../a}]", "bad-value"),
        (
            "{encrypt_secrets: true, components: {kube-apiserver: {flags: {encryption-provider-config: }}}}",
            "conflicting-keys",
        ),
        (AUDIT % "audit-log-path: /etc/kubernetes/audit.log, audit-log-maxage: 3", "audit-log-not-kept"),
    ],
)
def test_mistakes(project, spec, code):
    project.spec(spec)
    assert [finding.code for finding in trustygen.check() if finding.severity == "error"] == [code]


def test_secrets_at_rest_are_switched_on_the_master(project):
    assert variables(released("master"))["ENCRYPT_SECRETS"] == "false"
    project.spec("encrypt_secrets: true")
    files = released("master")
    assert variables(files)["ENCRYPT_SECRETS"] == "true"
    assert "--encryption-provider-config=/etc/kubernetes/pki/encryption.json" in pod(files)["containers"][0]["command"]


def test_without_the_built_in_network_machines_get_no_cni_configuration(project):
    assert "/etc/trustygen/cni.json" in released()
    project.spec("network: {cni: none}")
    assert only_finding("warning").code == "no-pod-network"
    assert "/etc/trustygen/cni.json" not in released()
    assert variables(released())["CNI"] == "none"


def test_an_audit_log_is_on_the_host_and_its_policy_restarts_the_api(project):
    project.spec(AUDIT % "audit-log-path: /var/log/api/audit.log, audit-log-maxbackup: 3")
    assert trustygen.check() == []
    files, manifest = released("master"), "/etc/kubernetes/manifests/kube-apiserver.manifest"
    assert {"path": "/var/log/api", "type": "DirectoryOrCreate"} in [
        volume["hostPath"] for volume in pod(files)["volumes"]
    ]
    assert files["/etc/kubernetes/audit.yaml"].restarts == ("kube-apiserver",)
    project.write("other.yaml", (EXAMPLE / "files/audit.yaml").read_text().replace("Metadata", "Request"))
    changed = released("master", "files.0.file=other.yaml")
    assert {path for path in files if files[path].content != changed[path].content} == {
        manifest,
        "/etc/kubernetes/audit.yaml",
    }


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("audit-log-path: /var/log/kubernetes/a.log, audit-log-maxbackup: 0", "unbounded-audit-log"),
        ("audit-log-path: /audit.log, audit-log-maxbackup: 3", "audit-log-not-kept"),
    ],
)
def test_an_audit_log_that_is_lost_or_grows_is_warned_of(project, flags, code):
    project.spec(AUDIT % flags)
    assert only_finding("warning").code == code


@pytest.mark.parametrize(
    ("system", "path"),
    [("trusty", "/etc/init/kubelet.override"), ("noble", "/etc/systemd/system/kubelet.service.d/a.conf")],
)
def test_a_drop_in_restarts_its_service(project, system, path):
    content = "nice 1\n" if system == "trusty" else "[Service]\nNice=1\n"
    project.spec(json.dumps({"os": system, "files": [{"path": path, "content": content}]}))
    assert released()[path].restarts == ("kubelet",)


def test_machines_are_told_of_moved_folders(project):
    project.spec("""
        os: noble
        components:
          containerd:
            config: {root: /data/containerd, plugins: {io.containerd.grpc.v1.cri: {sandbox_image: "a/pause:1"}}}
          kubelet: {flags: {cert-dir: /data/pki}}
    """)
    settings = variables(released())
    names = ("RUNTIME_ROOT", "KUBELET_CERT_DIR", "PAUSE_IMAGE")
    assert [settings[name] for name in names] == ["/data/containerd", "/data/pki", "a/pause:1"]


@pytest.mark.parametrize(("minor", "below"), [("1.22", "2.0.0"), ("1.23", "")])
def test_an_old_kubelet_does_not_get_an_images_containerd_2(project, minor, below):
    assert variables(released("node", "os=noble", f"kubernetes={minor}"))["RUNTIME_BELOW"] == below


def test_containerd_takes_a_list_of_maps(project):
    project.spec("os: noble\ncomponents: {containerd: {config: {plugins: {a.b.v1.c: {unpack: [{on: a}, {on: b}]}}}}}")
    config = pytest.importorskip("tomllib").loads(released()["/etc/trustygen/containerd.toml"].content.decode())
    assert config["plugins"]["a.b.v1.c"]["unpack"] == [{"on": "a"}, {"on": "b"}]


def test_reordering_taints_changes_no_release(project):
    orders = ("[a:NoSchedule, b:NoExecute]", "[b:NoExecute, a:NoSchedule]")
    builds = [trustygen.build(role="node", overrides=[f"pools.default.taints={order}"]) for order in orders]
    assert builds[0].bundles[0].release == builds[1].bundles[0].release


def test_kubernetes_comes_from_its_one_living_address(project):
    rows = [line.split() for line in released()["/etc/trustygen/artifacts"].content.decode().splitlines()]
    assert [[url.split("/")[2] for url in row[2:]] for row in rows if row[0] == "kubernetes"] == [["dl.k8s.io"]]
