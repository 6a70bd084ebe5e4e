/etc/kubernetes/manifests/kube-proxy.manifest:
  file.managed:
    - source: salt://kube-proxy/kube-proxy.manifest
    - template: jinja
    - makedirs: true
    - context:
        cpurequest: 100m
        memoryrequest: 32Mi
