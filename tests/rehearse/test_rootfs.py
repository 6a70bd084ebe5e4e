import pytest

from trustygen.errors import InputError
from trustygen.rehearse.rootfs import UPSTART_VARIABLE, choose_release, choose_rootfs
from trustygen.targets import OPERATING_SYSTEMS

OTHERS = (
    "https://tools.example/linux/ubuntu/ noble main Tools Inc\nhttp://m.example/security/ trixie-security main Debian\n"
)
DEBIAN = "http://m.example/debian/ trixie main Debian\n"
UBUNTU = "http://m.example/archive/ jammy main Ubuntu\n"


def test_ubuntu_comes_from_the_users_own_mirror():
    assert choose_release("noble", OTHERS + UBUNTU) == (
        "noble",
        (
            "deb http://m.example/archive/ noble main universe",
            "deb http://m.example/archive/ noble-updates main universe",
        ),
    )


def test_debian_stands_in_where_apt_knows_no_ubuntu_archive():
    assert choose_release("noble", OTHERS + DEBIAN) == ("bookworm", ("deb http://m.example/debian/ bookworm main",))


def test_a_source_that_was_never_fetched_is_known_by_its_path():
    unfetched = (
        "https://tools.example/linux/ubuntu/ noble main $(ORIGIN)\nhttp://m.example/debian/ sid main $(ORIGIN)\n"
    )
    assert choose_release("jammy", unfetched) == ("bookworm", ("deb http://m.example/debian/ bookworm main",))


def test_with_no_debian_mirror_the_choice_is_mmdebstraps():
    assert choose_release("bookworm", UBUNTU) == ("bookworm", ())


def test_the_variable_gives_trustys_root(tmp_path, monkeypatch):
    for name in ("sbin/init", "sbin/initctl", "usr/lib/python2.7/dist-packages/cloudinit/sources/DataSourceGCE.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv(UPSTART_VARIABLE, str(tmp_path))
    assert choose_rootfs(OPERATING_SYSTEMS["trusty"]).path == tmp_path
    with pytest.raises(InputError, match="it has no systemd"):
        choose_rootfs(OPERATING_SYSTEMS["noble"], tmp_path)
