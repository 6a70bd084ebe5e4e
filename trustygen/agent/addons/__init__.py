"""The task kube-addons, which lets machines join and applies the add-ons."""
