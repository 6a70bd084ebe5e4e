"""Any flag value and any file content arrives byte for byte."""

import dataclasses
import gzip
import io
import json
import re
import subprocess
import tarfile

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from tests.output import plan_of, written_files
from trustygen.compiler.emit.archive import tar_gz
from trustygen.compiler.emit.cloud_config import cloud_config
from trustygen.compiler.emit.files import daemon_files
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.plan.model import Daemon, File
from trustygen.compiler.quoting import json_file, shell_variables, toml_file

TRICKY = st.text(st.sampled_from(list("$()'\"\\`&@<>|;#%{}*?~: \t\n\r-=a\x7f\x85\u2028\ufeffé😀")))
VALUES = TRICKY | st.text(st.characters(codec="utf-8", exclude_characters="\0"))
CONTENTS = st.binary() | TRICKY.map(str.encode) | st.text("a #:-|\n").map(lambda text: f"{text}\n".encode())
PATHS = st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1, max_size=150).map("/x{}x".format)


def run_shell(script):
    return subprocess.run(["sh"], input=script, capture_output=True, check=True).stdout


@given(PATHS, CONTENTS, st.integers(0, 0o7777))
@example("/a", b"", 0o644)
@example("/a", b"\n", 0o644)
@example("/a", b" indented\nnot\n", 0o644)
@example("/a", b"---\n...\n# end\n", 0o644)
def test_a_file_survives_the_cloud_config(path, content, mode):
    user_data, _ = cloud_config("test", "upstart", "0" * 16, [File(path, content, mode)], (), ())
    assert bytes(user_data).isascii()
    assert written_files(bytes(user_data))[path] == (content, mode)


@given(st.lists(st.tuples(PATHS, CONTENTS, st.integers(0, 0o7777)), max_size=4))
@example([("/big", bytes(range(256)) * 1000, 0o600)])
def test_files_survive_the_tarball(members):
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(tar_gz(members)))) as archive:
        assert [(m.name, archive.extractfile(m).read(), m.mode) for m in archive] == members


@given(st.lists(VALUES, min_size=1, max_size=3))
def test_a_daemons_flag_survives_the_shell(values):
    (command,) = daemon_files(Daemon("kubelet", {"flag": tuple(values)}, {}), [])
    words = run_shell(command.content + b"printf '%s\\0' \"$@\"").decode().split("\0")
    assert words == ["kubelet", *(f"--flag={value}" for value in values), ""]


@given(VALUES)
def test_a_setting_survives_the_shell(value):
    assert run_shell(shell_variables({"NAME": value}) + b'printf %s "$NAME"').decode() == value


@given(VALUES)
@example("$(NODE_NAME) $$ $$(a) $")
def test_a_pods_flag_survives_the_template_and_kubelets_expansion(value):
    cluster, _ = load_cluster()
    proxy = dataclasses.replace(cluster.components["kube-proxy"], flags={"flag": (value,)})
    plan = plan_of(dataclasses.replace(cluster, components={**cluster.components, "kube-proxy": proxy}), "default")
    argument = plan.pods[0].document.data["spec"]["containers"][0]["command"][-1]
    expanded = re.sub(r"\$\$|\$\([^)]*\)", lambda match: "$" if match[0] == "$$" else "EXPANDED", argument)
    assert expanded == f"--flag={value}"


@given(VALUES)
def test_a_configuration_value_reads_the_same_as_json_and_as_yaml(value):
    text = json_file({"key": value})
    assert json.loads(text) == yaml.safe_load(text) == {"key": value}


@given(st.text("a.b\"' ", min_size=1), st.text(st.characters(codec="utf-8", exclude_characters="\x7f")))
def test_a_value_survives_toml(key, value):
    tomllib = pytest.importorskip("tomllib", reason="Python 3.10 has no TOML reader")
    data = {"version": 2, "plugins": {key: {"text": value, "list": [value], "inner": {"on": True}}}}
    assert tomllib.loads(toml_file(data).decode()) == data


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126)))
def test_kube_env_reads_back_and_is_yaml(value):
    kube_env = KubeEnv(*["x"] * 7, bucket_url=value, storage_endpoint="")
    assert KubeEnv.parse(kube_env.text()) == kube_env
    assert yaml.safe_load(kube_env.text()).get("BUCKET_URL", "") == value
