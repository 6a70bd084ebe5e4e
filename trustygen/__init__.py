"""Build, check and boot-test the cloud-config of your own Kubernetes on Google Compute Engine."""
