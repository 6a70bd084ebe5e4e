import subprocess

import pytest

from tests.compiler.saltbase.real_salt import salt_command, why_not, written
from trustygen.compiler.layout import ADDONS, MANIFESTS
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.plan.modern import modern_recipe
from trustygen.compiler.saltbase.tree import open_tree
from trustygen.data_folders import data_folder


@pytest.mark.parametrize("pool", [None, "default"])
def test_salt_renders_the_built_in_tree_to_the_same_bytes(project, tmp_path, pool):
    if reason := why_not():
        pytest.skip(reason)
    project.spec("""components: {kube-proxy: {flags: {kube-api-content-type: "it's \\"é\\" <&> #1"}}}""")
    tree = data_folder("manifests")
    recipe = modern_recipe(load_cluster()[0], pool, open_tree(tree), "sha256:0")
    command = salt_command(tmp_path, tree, recipe.pillar, recipe.grains, (MANIFESTS, ADDONS))
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert written(tmp_path) == {file.path: file.rendered.text for file in recipe.managed}
