"""The agent's own readers, on seeded random input."""

import base64
import contextlib
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.agent.base import x509
from trustygen.agent.base.machine import Machine, shell_variables
from trustygen.agent.boot.cloud_init import erase_secrets
from trustygen.agent.clients.protobuf import Message, field, map_field
from trustygen.compiler.quoting import shell_variables as emitted_variables

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@given(st.integers(-(2**63), 2**63 - 1), TEXT, st.dictionaries(TEXT, TEXT))
def test_protobuf_fields_come_back(number, text, entries):
    message = Message(field(1, number) + field(300, field(2, text)) + map_field(4, entries))
    assert (message.integer(1), message.message(300).text(2), message.map(4)) == (number, text, entries)


@given(st.binary(max_size=60))
def test_damaged_data_raises_only_value_error(data):
    body = base64.b64encode(b"\x30" + bytes([len(data)]) + data).decode()
    with pytest.raises(ValueError):
        x509.expiry(f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n".encode())
    with contextlib.suppress(ValueError):
        Message(data)


@given(TEXT)
def test_a_setting_is_read_as_the_shell_reads_it(value):
    assert shell_variables(emitted_variables({"A": value, "B": "b"}).decode()) == {"A": value, "B": "b"}


@given(st.lists(st.binary(min_size=9, max_size=90), min_size=1, max_size=4))
def test_cloud_inits_copies_lose_the_secrets_and_stay_readable(tmp_path_factory, secrets):
    values = [base64.b64encode(secret).decode() for secret in secrets]
    text = "trustygen-secrets 1\n" + "".join(f"user.n{number} {value}\n" for number, value in enumerate(values))
    data = {"kube-secrets": text, "instance-data": json.dumps({"kube-secrets": text}), "other": "kept"}
    root = tmp_path_factory.mktemp("root")
    copies = {
        "run/cloud-init/instance-data.json": (json.dumps(data).encode(), json.loads),
        "var/lib/cloud/instances/1/obj.pkl": (pickle.dumps(data), pickle.loads),
        "var/lib/cloud/instances/2/obj.pkl": (pickle.dumps(data, 0), pickle.loads),  # as Python 2 writes it
    }
    for path, (content, _) in copies.items():
        (root / path).parent.mkdir(parents=True)
        (root / path).write_bytes(content)
    erase_secrets(Machine(str(root)))
    for path, (_, load) in copies.items():
        loaded = load((root / path).read_bytes())
        assert (loaded["other"], list(json.loads(loaded["instance-data"]))) == ("kept", ["kube-secrets"])
        assert not any(value in str(loaded) for value in values)
