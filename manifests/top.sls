base:
  '*':
    - kube-proxy
  'roles:kubernetes-master':
    - match: grain
    - etcd
    - kube-apiserver
    - kube-controller-manager
    - kube-scheduler
    - kube-addons
