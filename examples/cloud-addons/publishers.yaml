# Each add-on as its publisher ships it, pinned by digest or by commit.
addons:
  - storage-class.yaml
  - kustomize: cloud-controller
  - {kustomize: volumes, namespace: gce-pd-csi-driver}
  # yamllint disable-line rule:line-length
  - url: https://raw.githubusercontent.com/kubernetes-sigs/kube-network-policies/5f81cc376ba79a4c1aba1cacb34a4c59b6bf2f8d/install.yaml
    sha256: a8345bd40f74e812c7f2e13c40a841d4d6c7b1fc22e245750116072807a0f4ba
  - chart: metrics-server
    repo: https://kubernetes-sigs.github.io/metrics-server
    version: 3.13.1
    sha256: 084e6edb680cf4e2acc30bd496568c53fdf663cbacf6e17876b25785c35b7a13
    namespace: kube-system
  - chart: cluster-autoscaler
    repo: https://kubernetes.github.io/autoscaler
    version: 9.53.0  # its image is for Kubernetes 1.34
    sha256: dc86f3aaa0b3b19670de76c7e2f9b08ebfeb718208c89e9d3dc683a8c05fac38
    namespace: kube-system
    values: autoscaler-values.yaml.j2
