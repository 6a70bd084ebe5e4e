import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.cluster.fleet.cloud import outcome
from tests.cluster.fleet.test_pools import EVERY_KEY, layer
from trustygen.cluster.fleet.forms import quoted
from trustygen.cluster.gce.compute import metadata_of

AWKWARD = '${var.x} %{ if } $${y} "it\'s" \\n $(date) `id`'
VARIANTS = {
    "plain": [],
    "open": [
        "--set=gce.api_networks=198.51.100.0/24",
        "--set=pools.1-db.size=auto",
        "--set=gce.service_account=default",
    ],
    "managed": ["--set=gce.service_account=null", "--set=gce.iam=managed", "--set=gce.secrets=secret-manager"],
    "every-key": ["-c", "cluster.yaml", "-c", "layer.yaml", "--set=cloud_provider=external"],
    "three": ["--set=master.count=3", "--set=gce.api_networks=198.51.100.0/24", "--set=gce.zones=us-central1-a"],
    "own-port": ["--set=pools.db.components.kubelet.flags.port=10260"],
    "own-network": ["--set=gce.network=mine", "--set=gce.subnet=mine", "--set=gce.egress=external-address"],
}
# A mock makes values up, and the provider checks the form of a member.
MOCK = """mock_provider "google" {
  mock_resource "google_service_account" {
    defaults = { email = "demo-master@local-project.iam.gserviceaccount.com", member = "serviceAccount:a@example.com" }
  }
}"""


def secret_lines():
    files = Path("secrets").glob("*.key")
    return [line for path in files for line in path.read_text().splitlines() if not line.startswith("-----")]


def test_metadata_is_a_private_file_per_key_with_what_inject_would_set(demo, cloud):
    result = demo.run("export", "metadata", "--role", "master", "-o", "my out")
    files = list(Path("my out").iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    for expected in ("--metadata-from-file 'user-data=my out/user-data,", "aliases=pods:/24", "master-pd", "10.0.0.10"):
        assert expected in result.stdout
    assert "kube-secrets=" not in result.stdout
    assert not any(line in result.output for line in secret_lines())

    machine = cloud.add("boss")
    demo.run("stage")
    demo.run("inject", "--role", "master", "--instance", "boss")
    del machine.metadata["trustygen-history"], machine.metadata["trustygen-revision"]
    exported = {path.name: path.read_text() for path in files}
    assert ("\nca.key " in exported.pop("kube-secrets"), exported) == (True, machine.metadata)


def test_metadata_goes_where_git_ignores_it_and_needs_secrets(demo):
    files = demo.json("export", "metadata", "--role", "node")["files"]
    assert [path.endswith("secrets/export/node-web/kube-env") for path in files if "kube-env" in path] == [True]
    shutil.rmtree("secrets")
    assert outcome(demo.json("export", "metadata", "--role", "node")) == (1, "no-secrets")


def test_the_gcloud_script_names_what_up_makes_and_its_words_arrive_whole(demo, running):
    recorder = f"#!{sys.executable} -IS\nimport json, sys\nprint(json.dumps(sys.argv[1:]), file=sys.stderr)\n"
    for program in ("gcloud", "trustygen"):
        demo.write(f"bin/{program}", recorder + "sys.exit('describe' in sys.argv)\n").chmod(0o755)
    demo.write("bin/sleep", "#!/bin/sh\n").chmod(0o755)
    override = f"--set=pillar.text={json.dumps(AWKWARD)}"
    script = demo.run("export", "gcloud", override).stdout
    environment = {**os.environ, "PATH": f"{demo.folder / 'bin'}:{os.environ['PATH']}"}
    ran = subprocess.run(["sh"], input=script, env=environment, capture_output=True, text=True, check=True)
    calls = [json.loads(line) for line in ran.stderr.splitlines()]

    private = ["--location=us-central1", "--uniform-bucket-level-access", "--public-access-prevention"]
    assert calls[0] == ["storage", "buckets", "create", "gs://bucket", "--project=local-project", *private]
    assert calls[2] == ["stage", override]
    made = [next(word for word in call if word.startswith("demo")) for call in calls if call[0] == "compute"]
    expected = [name.partition("/")[2] for name in running.resource_names()] + ["demo-master", "demo-nat"]
    assert sorted(name[:14] for name in made) == sorted(name[:14] for name in expected)  # up to a template's hash
    assert not any(line in script for line in secret_lines())

    assert demo.run(*calls[1]).exit_code == 0
    running.bucket.has_uniform_access = False
    assert (outcome(demo.json(*calls[1])), running.compute.writes) == ((1, "bucket-unreadable"), [])


def test_the_terraform_module_holds_text_as_text_and_no_secret(demo):
    demo.write("text.yaml", json.dumps({"files": [{"path": "/etc/motd", "content": AWKWARD + "\n"}]}))
    spec = ["-c", "cluster.yaml", "-c", "text.yaml"]
    demo.run("build", *spec)
    written = [Path(name).read_text() for name in demo.json("export", "terraform", "-o", "tf", *spec)["files"]]
    assert Path("dist/master/cloud-config.yaml").read_text() in written
    assert "var.x" not in Path("tf/main.tf").read_text()
    assert not any(line in text for line in secret_lines() for text in written)

    demo.write("mine/main.tf", "# mine\n")
    assert outcome(demo.json("export", "terraform", "-o", "mine")) == (1, "foreign-output")
    assert outcome(demo.json("export", "terraform", "--set=gce.bucket=null")) == (1, "missing-setting")


@given(st.text(alphabet='$%{}"\\\n\x7fa é'))
@example(AWKWARD)
def test_a_quoted_string_reads_back_and_starts_no_template(text):
    assert json.loads(quoted(text)) == text
    assert "${" not in quoted(text)
    assert "%{" not in quoted(text)


@pytest.fixture
def tofu(tmp_path):
    """Runs OpenTofu with the provider from the same prefix, and no registry."""
    prefix = Path(os.environ.get("TRUSTYGEN_TEST_TOFU", "/nonexistent"))
    if not (prefix / "bin/tofu").exists():
        pytest.skip("TRUSTYGEN_TEST_TOFU names no conda prefix with opentofu and terraform-provider-google")
    for provider in prefix.absolute().glob("plugins/*/hashicorp/google/*/*"):  # VERSION/PLATFORM
        link = tmp_path.joinpath("mirror/registry.opentofu.org", *provider.parts[-4:])
        link.parent.mkdir(parents=True)
        link.symlink_to(provider)
    settings = tmp_path / "tofurc"
    settings.write_text(
        f"provider_installation {{\n filesystem_mirror {{\n path = {quoted(str(tmp_path / 'mirror'))}\n }}\n}}"
    )

    def run(folder, *arguments, stdin=None):
        environment = {**os.environ, "TF_CLI_CONFIG_FILE": str(settings), "CHECKPOINT_DISABLE": "1"}
        command = [prefix / "bin/tofu", f"-chdir={folder}", *arguments, "-no-color"]
        result = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_opentofu_accepts_the_module(demo, tofu):
    modules = ""
    layer(demo, EVERY_KEY)
    for name, options in VARIANTS.items():
        assert demo.run("export", "terraform", "-o", f"tf/{name}", *options).exit_code == 0
        modules += f'module "{name}" {{\n  source       = "./{name}"\n  node_secrets = sensitive("x")\n}}\n'
    demo.write("tf/main.tf", modules)
    tofu("tf", "fmt", "-check", "-diff", "-recursive")
    tofu("tf", "init")
    assert json.loads(tofu("tf", "validate", "-json"))["diagnostics"] == []


def test_opentofu_plans_the_template_that_up_makes(tofu, demo, running):
    (template,) = running.resources("instanceTemplates").values()
    metadata = metadata_of(template["properties"])
    demo.run("export", "terraform", "-o", "tf")
    demo.write("tf/expected.json", json.dumps(metadata))
    demo.write(
        "tf/plan.tftest.hcl",
        f"""
        {MOCK}
        variables {{
          node_secrets = {quoted(metadata["kube-secrets"].rstrip())}
        }}
        run "plan" {{
          command = plan
          assert {{
            condition     = google_compute_instance_template.pool_web.name == "{template["name"]}"
            error_message = "another name"
          }}
          assert {{
            condition = google_compute_instance_template.pool_web.metadata == tomap(jsondecode(file("expected.json")))
            error_message = "other metadata"
          }}
        }}
        """,
    )
    tofu("tf", "init")
    assert "1 passed" in tofu("tf", "test")


def test_opentofu_reads_a_quoted_string_as_it_was(tofu, tmp_path):
    (tmp_path / "main.tf").write_text(f'output "text" {{\n  value = {quoted(AWKWARD)}\n}}\n')
    tofu(tmp_path, "apply", "-auto-approve")
    assert json.loads(tofu(tmp_path, "output", "-json", "text")) == AWKWARD


@pytest.mark.parametrize(("options", "oldest"), [([], "6.0"), (VARIANTS["three"], "7.32")])
def test_the_module_asks_for_a_provider_that_knows_its_blocks(demo, options, oldest):
    demo.run("export", "terraform", "-o", "tf", *options)
    assert f'version = ">= {oldest}"' in Path("tf/main.tf").read_text()


def test_an_apply_restarts_no_master_of_three_but_one_that_is_named(tofu, demo):
    """The provider is mocked, so this holds what OpenTofu itself decides."""
    demo.run("export", "terraform", "-o", "tf", *VARIANTS["three"], "--set=master.machine_type=e2-standard-16")
    main = Path("tf/main.tf")
    main.write_text(main.read_text().replace('"e2-standard-16"', "var.type"))
    demo.write("tf/type.tf", 'variable "type" {}\n')
    types = ", ".join(f"google_compute_instance.{name}.machine_type" for name in ("master", "master_2", "master_3"))
    demo.write(
        "tf/day-two.tftest.hcl",
        f"""
        {MOCK}
        variables {{
          node_secrets = "x"
          type         = "new"
        }}
        run "create" {{
          variables {{
            type = "old"
          }}
        }}
        run "change" {{
          command         = plan
          expect_failures = [check.master, check.master_2, check.master_3]
          assert {{
            condition     = join(" ", [{types}]) == "old old old"
            error_message = "a master would be stopped"
          }}
        }}
        run "replace_one" {{
          command         = plan
          expect_failures = [check.master, check.master_3]
          override_resource {{
            target = google_compute_instance.master_2
            values = {{ instance_id = "2" }}
          }}
          plan_options {{
            replace = [google_compute_instance.master_2]
          }}
          assert {{
            condition     = join(" ", [{types}]) == "old new old"
            error_message = "other masters changed"
          }}
        }}
        """,
    )
    tofu("tf", "init")
    shown = tofu("tf", "test", "-verbose")
    assert "3 passed" in shown
    assert re.findall(r"# (\S+) will be replaced", shown) == [
        "google_compute_instance.master_2",
        "google_compute_instance_group_membership.master_2",
    ]
