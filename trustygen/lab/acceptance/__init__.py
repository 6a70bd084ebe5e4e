"""One scenario of a cluster's life, played with the public commands and kubectl."""
