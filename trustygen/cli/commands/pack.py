from __future__ import annotations

from pathlib import Path

import click

from trustygen.artifacts.pack.blob import write_blob
from trustygen.artifacts.pack.image import IptablesMode
from trustygen.artifacts.pack.server import SERVER_TARBALL, read_server, server_archive
from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.compiler.plan.artifacts import file_digest


@click.command("pack")
@click.argument("folder", metavar="DIR", type=options.PATH)
@options.out("FILE", "The tarball, or a folder in which to write kubernetes-server-linux-amd64.tar.gz.", ".")
@click.option(
    "--rootfs",
    metavar="DIR",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    default="/",
    help="Where the images' libraries and iptables come from. Default: this machine.",
)
@click.option(
    "--iptables",
    type=click.Choice(["nft", "legacy"]),
    help="kube-proxy's iptables, which must be the machines': legacy on Trusty. Default: as in --rootfs.",
)
@common()
def cli(run: Run, folder: Path, out: Path, rootfs: Path, iptables: IptablesMode | None) -> None:
    """Turn a folder of Kubernetes binaries into a release tarball.

    DIR or DIR/bin holds kubelet, kubectl, kube-proxy and the control plane. The tarball has the layout of the
    official server tarball, with images that Docker and containerd can load. It needs no Docker and no registry.
    """
    server = read_server(folder, rootfs, iptables)
    path = out / SERVER_TARBALL if out.is_dir() else out
    write_blob(path, server_archive(server), compress=True, progress=run.progress)
    digest, size = file_digest(path).removeprefix("sha256:"), path.stat().st_size
    run.result.update(
        path=str(path),
        sha256=digest,
        size=size,
        kubernetes=str(server.version),
        iptables=server.iptables,
        images=[image.tags[0] for image in server.images.values()],
    )
    run.say(f"Packed Kubernetes {server.release} into {path} ({size / 1e6:.0f} MB, sha256 {digest}).")
    machines = "jammy, noble, bookworm and trixie" if server.iptables == "nft" else "trusty"
    run.say(f"kube-proxy has iptables-{server.iptables}, as on {machines}. In the spec:\n")
    run.say(f'kubernetes: "{server.version.number}"\nartifacts:\n  kubernetes:\n    path: {path}')
