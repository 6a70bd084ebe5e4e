"""Layers are merged as a runtime would stack them, or else left alone."""

import io
import subprocess
import tarfile

import pytest

from tests.archives import tar_of
from tests.artifacts.mirror.servers import config_of, digest_of, members_of, read_image
from trustygen.artifacts.mirror.archives import ScratchFolder
from trustygen.artifacts.mirror.images import Image, archive_of


def layer_of(*headers):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, fields in headers:
            member = tarfile.TarInfo(name)
            for key, value in fields.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(b"x" * member.size))
    return stream.getvalue()


def prepared(tmp_path, *layers):
    scratch = ScratchFolder(tmp_path)
    config = scratch.write([config_of(layers, config={"User": "65532"})])
    image = Image(("a:1",), config, [scratch.write([layer]) for layer in layers])
    return b"".join(archive_of(image, scratch).chunks())


FOLDER = {"type": tarfile.DIRTYPE}
HARD_LINK = layer_of(("z", {"size": 1}), ("a", {"type": tarfile.LNKTYPE, "linkname": "z"}))


@pytest.mark.parametrize(
    ("layers", "files"),
    [
        ([{"a": b"1", "b": b"1"}, {"./a": b"2"}], {"./a": b"2", "b": b"1"}),
        ([{"d/a": b"1", "d/e/b": b"1", "c": b"1"}, {".wh.d": b""}], {"c": b"1"}),
        ([{"d/a": b"1"}, {"d/b": b"2", "d/.wh..wh..opq": b""}], {"d/b": b"2"}),
        ([{"d/a": b"1"}, {"d": b"2"}], {"d": b"2"}),
        ([{"a": b"1"}, {"a": b"2", ".wh.a": b""}], {"a": b"2"}),
    ],
    ids=["replaced", "whiteout", "opaque", "file over folder", "whiteout of the same layer"],
)
def test_later_layers_win(tmp_path, layers, files):
    _, config, (layer,) = read_image(prepared(tmp_path, *map(tar_of, layers)))
    assert members_of(layer) == files
    assert (config["rootfs"]["diff_ids"], config["config"]) == ([digest_of(layer)], {"User": "65532"})


def test_owners_modes_and_capabilities_stay(tmp_path):
    capability = {"SCHILY.xattr.security.capability": "\x01\x00\x00\x02"}
    lower = layer_of(
        ("d", FOLDER), ("d/" + "n" * 120, {"size": 3, "uid": 7, "mode": 0o4711, "pax_headers": capability})
    )
    (layer,) = read_image(prepared(tmp_path, lower, layer_of(("d", FOLDER | {"mode": 0o1777}))))[2]
    with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
        folder, program = archive
    assert (folder.mode, program.name, program.uid, program.mode) == (0o1777, "d/" + "n" * 120, 7, 0o4711)
    assert capability.items() <= program.pax_headers.items()


def test_tar_unpacks_the_layer_from_the_offset_that_the_archive_states(tmp_path):
    archive = prepared(tmp_path, HARD_LINK, tar_of({"b": b"2"}))
    version, digest, offset = members_of(archive)["trustygen-layer"].decode().split()
    assert (version, [digest]) == ("1", read_image(archive)[1]["rootfs"]["diff_ids"])
    assert set(members_of(archive)) - set(members_of(archive[: int(offset) - 512])) == {f"blobs/sha256/{digest[7:]}"}
    subprocess.run(["tar", "-xf", "-", "-C", tmp_path], input=archive[int(offset) :], check=True)
    assert (tmp_path / "a").samefile(tmp_path / "z") and (tmp_path / "b").read_bytes() == b"2"


@pytest.mark.parametrize(
    "layers",
    [
        [tar_of({"bin": "usr/bin"}), tar_of({"bin/a": b"1"})],
        [tar_of({"../a": b"1"})],
        [HARD_LINK, tar_of({"z": b"2"})],
        [layer_of(("null", {"type": tarfile.CHRTYPE}))],
        [layer_of(("d", FOLDER | {"pax_headers": {"SCHILY.xattr.trusted.overlay.opaque": "y"}}))],
        [b"no archive" * 100],
    ],
    ids=["through a link", "outside", "hard link's target replaced", "device", "overlayfs", "no archive"],
)
def test_other_layers_are_left_to_the_runtime(tmp_path, layers):
    archive = prepared(tmp_path, *layers)
    assert read_image(archive)[2] == layers and "trustygen-layer" not in members_of(archive)
