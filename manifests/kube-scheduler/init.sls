/etc/kubernetes/manifests/kube-scheduler.manifest:
  file.managed:
    - source: salt://kube-scheduler/kube-scheduler.manifest
    - template: jinja
    - makedirs: true
    - context:
        cpurequest: 75m
        memoryrequest: 48Mi
