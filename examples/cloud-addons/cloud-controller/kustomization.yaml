resources:
  # yamllint disable-line rule:line-length
  - https://github.com/kubernetes/cloud-provider-gcp//deploy/packages/default?ref=4e24531247d7f37b936881c0a5c186ffc8cd72d1
patches:
  - target: {kind: DaemonSet, name: cloud-controller-manager}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args
        value:
          - --cloud-provider=gce
          - --cloud-config=/etc/kubernetes/cloud.config
          - --cluster-name=demo
          - --use-service-account-credentials=true
          # Each machine has its pod range from Compute Engine already.
          - --allocate-node-cidrs=false
          - --configure-cloud-routes=false
      # The manifest calls 127.0.0.1, and would try port 443.
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: KUBERNETES_SERVICE_PORT, value: "6443"}
