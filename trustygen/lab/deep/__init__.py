"""`check --deep`: runs the real components on a build's own command lines and files, in private namespaces."""
