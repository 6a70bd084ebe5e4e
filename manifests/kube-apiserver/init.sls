/etc/kubernetes/manifests/kube-apiserver.manifest:
  file.managed:
    - source: salt://kube-apiserver/kube-apiserver.manifest
    - template: jinja
    - makedirs: true
    - context:
        cpurequest: 250m
        memoryrequest: 256Mi
