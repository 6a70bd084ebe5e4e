# Applied in the order of their names.
/etc/kubernetes/addons/10-coredns.yaml:
  file.managed:
    - source: salt://kube-addons/coredns.manifest
    - template: jinja
    - makedirs: true
    - context:
        cpurequest: 50m
        memoryrequest: 48Mi
