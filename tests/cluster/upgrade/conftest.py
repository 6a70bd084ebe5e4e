from tests.cluster.fleet.conftest import cloud, demo, made_secrets, new_cloud, no_pauses  # noqa: F401
