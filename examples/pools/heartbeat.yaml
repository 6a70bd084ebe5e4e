apiVersion: v1
kind: Pod
metadata:
  name: heartbeat
  namespace: kube-system
  labels:
    team: "{{ pillar.team }}"
spec:
  containers:
    - name: heartbeat
      image: busybox:1.36
      command:
        - sh
        - -c
        - while date; do sleep {{ pillar.heartbeat_seconds }}; done
      resources:
        requests: {cpu: 10m, memory: 16Mi}
