"""Components are found in commands and scripts, and their arguments are read as Go reads them."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.flagtables.commandline import Word, find_components, read_arguments, shell_commands


def found(*command):
    words = [Word(text, index) for index, text in enumerate(command)]
    return [(name, [word.text for word in arguments]) for name, arguments in find_components(words)]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["/usr/local/bin/kube-proxy", "--v=2"], [("kube-proxy", ["--v=2"])]),
        (["/hyperkube", "apiserver", "--v=2"], [("kube-apiserver", ["--v=2"])]),
        (["/go-runner", "--log-file=/x", "kube-scheduler", "--v=2"], [("kube-scheduler", ["--v=2"])]),
        (["/bin/sh", "-c", "exec kube-scheduler --v 2 1>>/var/log/x.log 2>&1"], [("kube-scheduler", ["--v", "2"])]),
        (["sh", "-ec", "echo -998 > /proc/$$$/oom_score_adj && kube-proxy --a='b c'"], [("kube-proxy", ["--a=b c"])]),
        (["bash", "-c", "if [ -e x ]; then x; fi; A=1 /bin/etcd \\\n --name $(a b)"], [("etcd", ["--name", "$(a b)"])]),
        (["sh", "-c", "# kubelet --a\necho kubelet --b"], []),
        (["tail", "-f", "/var/log/kubelet"], []),
        (["etcd", "grpc-proxy", "start"], []),
        (["sh", "-c"], []),
        ([], []),
    ],
)
def test_find_components(command, expected):
    assert found(*command) == expected


@pytest.mark.parametrize(
    ("line", "pflag", "expected"),
    [
        ("--port 80 --debug --log_dir=/x", True, [("port", "80"), ("debug", None), ("log-dir", "/x")]),
        ("-v=2 -v3 -v 4", True, [("v", "2"), ("v", "3"), ("v", "4")]),
        ("--debug false", True, [("debug", None), (None, "false")]),
        ("--absent --port --debug", True, [("absent", None), ("port", "--debug")]),
        ("-port=80 -- --debug", True, [("-port", "80")]),
        ("-port 80 --log_dir=/x", False, [("port", "80"), ("log_dir", "/x")]),
    ],
)
def test_read_arguments(line, pflag, expected):
    words = [Word(text, 0) for text in line.split()]
    arguments = read_arguments(words, {"port": "int32", "debug": "bool", "v": "level"}, pflag=pflag)
    assert [(argument.name, argument.value) for argument in arguments] == expected


@given(st.lists(st.text(), min_size=1))
def test_quoted_words_come_back(words):
    assert shell_commands(shlex.join(words)) == (tuple(words),)


@given(st.text("ab \n'\"\\$()`;&|<>#12"))
def test_any_script_is_read(script):
    assert all(command for command in shell_commands(script))
