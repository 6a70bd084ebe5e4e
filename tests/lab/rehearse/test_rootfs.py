import pytest

from tests.lab.rehearse.downloads import SYSTEMD_ROOT, UPSTART_ROOT, write_tarball
from trustygen.compiler.targets import OPERATING_SYSTEMS
from trustygen.errors import InputError
from trustygen.lab.rehearse.bootstrap import choose_release
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE, choose_rootfs, make_rootfs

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
    assert choose_release("noble", OTHERS + DEBIAN) == ("trixie", ("deb http://m.example/debian/ trixie main",))


def test_a_source_that_was_never_fetched_is_known_by_its_path():
    unfetched = (
        "https://tools.example/linux/ubuntu/ noble main $(ORIGIN)\nhttp://m.example/debian/ sid main $(ORIGIN)\n"
    )
    assert choose_release("jammy", unfetched) == ("bookworm", ("deb http://m.example/debian/ bookworm main",))


def test_with_no_debian_mirror_the_choice_is_mmdebstraps():
    assert choose_release("bookworm", UBUNTU) == ("bookworm", ())
    assert choose_release("trixie", UBUNTU) == ("trixie", ())


def test_the_variable_gives_trustys_root(tmp_path, monkeypatch):
    for name in ("sbin/init", "sbin/initctl", "usr/lib/python2.7/dist-packages/cloudinit/sources/DataSourceGCE.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv(UPSTART_VARIABLE, str(tmp_path))
    assert choose_rootfs(OPERATING_SYSTEMS["trusty"]).path == tmp_path
    with pytest.raises(InputError, match="it has no systemd"):
        choose_rootfs(OPERATING_SYSTEMS["noble"], tmp_path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/trustygen/rootfs"


def unpacked(tarball, system="noble"):
    rootfs = choose_rootfs(OPERATING_SYSTEMS[system], tarball)
    make_rootfs(rootfs)
    return rootfs.path


@pytest.mark.parametrize("name", ["root.tar", "my root:1.tar.gz", "root.tar.xz"])
def test_a_tarball_is_unpacked_once_and_again_when_it_changes(tmp_path, cache, name):
    enabled = "etc/systemd/system/multi-user.target.wants/docker.service"
    members = SYSTEMD_ROOT | {"./dev/null": b"", "usr/dev/kept": b"", enabled: "/lib/systemd/system/docker.service"}
    tarball = write_tarball(tmp_path / name, members)
    root = unpacked(tarball)
    assert [(root / path).exists() for path in ("dev/null", "usr/dev/kept")] == [False, True]
    assert not (root / enabled).is_symlink()
    assert choose_rootfs(OPERATING_SYSTEMS["noble"], tarball).is_ready

    write_tarball(tarball, members | {"etc/new": bytes(20_000)})
    assert (unpacked(tarball) / "etc/new").exists()


def test_a_tarballs_links_do_not_lead_to_the_hosts_files(tmp_path, cache):
    (tmp_path / "host").mkdir()
    (tmp_path / "host/S01docker").touch()
    unpacked(write_tarball(tmp_path / "root.tar", SYSTEMD_ROOT | {"etc/rc2.d": str(tmp_path / "host")}))
    assert (tmp_path / "host/S01docker").exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("<html>Not found</html>" * 100), "cannot unpack"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "cannot unpack"),
        (lambda path: write_tarball(path, UPSTART_ROOT), "it has no systemd"),
        (lambda path: write_tarball(path, {"disk.raw": b""}), "it has no /sbin/init"),
    ],
)
def test_a_bad_tarball_is_named_and_leaves_nothing(tmp_path, cache, spoil, words):
    tarball = write_tarball(tmp_path / "root.tar.gz", SYSTEMD_ROOT)
    spoil(tarball)
    with pytest.raises(InputError, match=words) as caught:
        unpacked(tarball)
    assert str(tarball) in caught.value.findings[0].message
    assert list(cache.iterdir()) == []
