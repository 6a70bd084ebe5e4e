/etc/kubernetes/manifests/etcd.manifest:
  file.managed:
    - source: salt://etcd/etcd.manifest
    - template: jinja
    - makedirs: true
    - context:
        cpurequest: 100m
        memoryrequest: 128Mi
