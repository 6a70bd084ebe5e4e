/etc/kubernetes/manifests/kube-controller-manager.manifest:
  file.managed:
    - source: salt://kube-controller-manager/kube-controller-manager.manifest
    - template: jinja
    - makedirs: true
    - context:
        cpurequest: 150m
        memoryrequest: 96Mi
