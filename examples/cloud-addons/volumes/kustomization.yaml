resources:
  # yamllint disable-line rule:line-length
  - https://github.com/kubernetes-sigs/gcp-compute-persistent-disk-csi-driver//deploy/kubernetes/overlays/noauth?ref=b560165c3508dcbca6c53a7b005eba185c301167
patches:
  - target: {kind: Deployment, name: csi-gce-pd-controller}
    patch: |
      - op: add
        path: /spec/template/spec/nodeSelector/node-role.kubernetes.io~1control-plane
        value: ""
      - op: add
        path: /spec/template/spec/tolerations/-
        value: {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
