"""Values parse as Go parses them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compiler.flagtables.support import binary
from trustygen.compiler.flagtables.catalog import Catalog, shipped_folder
from trustygen.compiler.flagtables.values import TYPES, wanted_instead
from trustygen.lab.learn.probe_flags import refusals

# type -> (a flag that has it in 1.34, values that parse, values that do not)
SAMPLES = {
    "bool": ("kubelet anonymous-auth", ["true", "T", "0", "FALSE"], ["yes", "tRUE", ""]),
    "int32": ("kubelet max-pods", ["64", "-1", "+7", "0x1F", "010", "1_000", "0b1"], ["08", "1.0", "2147483648", " 1"]),
    "int64": ("kubelet max-open-files", ["2147483648", "-9223372036854775808"], ["9223372036854775808", "1e3", "1__0"]),
    "level": ("kubelet v", ["2", "08"], ["-1", "0x2"]),
    "float32": ("kube-proxy kube-api-qps", ["5", ".5", "1e3", "Inf", "0x1p2", "1_0.5"], ["1e39", "fast", "1,5"]),
    "duration": ("kubelet sync-frequency", ["0", "1h30m", "1.5s", "-2ms", ".5h"], ["30", "1d", "5 m", "3000000h"]),
    "ip": ("kubelet address", ["10.0.0.1", "::", ""], ["localhost", "10.0.0", "10.0.0.1:80"]),
    "ip-port": ("kube-proxy metrics-bind-address", ["0.0.0.0", "0.0.0.0:80", "[::]:80"], ["host:80", ":80"]),
    "port-range": ("kube-apiserver service-node-port-range", ["1-2", "80", "80+5"], ["2-1", "1:2", "1-70000"]),
    "quantity": ("kubelet log-json-info-buffer-size", ["1Mi", "0.5", "1e3"], ["1MB", "1mi"]),
    "list": ("kubelet cluster-dns", ["a,b", '"a,b",c', ""], ['a"b']),
    "pairs": ("kubelet kube-reserved", ["cpu=1,memory=1Gi", ""], ["cpu", "cpu=1,memory:1Gi"]),
    "thresholds": ("kubelet eviction-hard", ["memory.available<200Mi,nodefs.available<8%"], ["memory.available=1"]),
    "headers": ("kubelet manifest-url-header", ["a:b,c:d"], ["a=b"]),
    "modules": ("kubelet vmodule", ["a*=2,b=3"], ["a", "a=b"]),
    "gates": ("kubelet feature-gates", ["A=true, B=0", ""], ["A", "A=yes"]),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_samples(kind):
    _, good, bad = SAMPLES[kind]
    assert [value for value in (*good, *bad) if wanted_instead(kind, value)] == bad


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_real_binary_agrees(kind):
    owner, good, bad = SAMPLES[kind]
    component, flag = owner.split()
    real = binary(34, component)
    assert Catalog(shipped_folder()).table(component, "1.34").flags[flag] == kind
    assert "unknown flag: --no-such-flag" in real.ask(*(f"--{flag}={value}" for value in good), "--no-such-flag")
    assert refusals(real, {flag: bad[0]})


@given(st.sampled_from(sorted(TYPES)), st.text() | st.text('0123456789+-._:/,=<exbhms" '))
def test_any_text_gets_a_verdict(kind, text):
    assert wanted_instead(kind, text) in (None, TYPES[kind][1])


@given(st.integers(-(2**33), 2**33), st.sampled_from(["d", "#x", "#o", "#b", "_d"]))
def test_an_integer_fits_in_any_base_or_in_none(number, base):
    assert (wanted_instead("int32", format(number, base)) is None) == (-(2**31) <= number < 2**31)


@pytest.mark.parametrize("kind", ["int64", "level", "float64", "duration", "port-range", "cidr"])
def test_thousands_of_digits_are_refused(kind):
    assert wanted_instead(kind, "9" * 50_000 + "s" * (kind == "duration"))
