---
# The last minors with insecure ports to close.
kubernetes: "1.17"
pools: {}
