---
name: shop
os: noble
kubernetes: "1.35"
log_level: 3
network: {nodes: 10.8.0.0/24, pods: 10.32.0.0/16, services: 10.33.0.0/20}
pools:
  web:
    labels: {tier: web}
    taints: ["dedicated=web:NoSchedule"]
components:
  kube-apiserver:
    cpurequest: 500m
    flags: {event-ttl: 2h, profiling: null}
  kube-proxy:
    log_level: 1
    config: {mode: nftables}
  kubelet:
    flags: {eviction-hard: "memory.available<200Mi"}
    config: {maxPods: 64}
pillar: {team: checkout}
pods:
  - {file: agent.yaml.j2, roles: [node]}
addons: [namespace.yaml.j2]
files:
  - {path: /etc/motd, content: "It's {{ not }} a template\n", mode: "0600"}
