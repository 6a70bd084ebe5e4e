# A cluster with its own add-ons, jobs, host settings and secrets. See docs/how-to/production.md.
# Before the first boot: trustygen secrets init && trustygen secrets add registry-login config.json
format: 1
name: production
encrypt_secrets: true
prune_addons: true

pillar:
  teams: [shop, search]

host:
  sysctls: {net.core.somaxconn: 4096}
  modules: [nf_conntrack]
  ca_certificates: [files/corporate-ca.pem]  # an example, whose key was thrown away

pools:
  web:
    size: 2
    labels: {tier: web}
    components:
      kubelet:
        config: {maxPods: 32}
    host:
      sysctls: {net.ipv4.tcp_keepalive_time: 300}

components:
  kube-apiserver:
    flags:
      audit-policy-file: /etc/kubernetes/audit.yaml
      audit-log-path: /mnt/master-pd/audit/audit.log
      audit-log-maxsize: 100
      audit-log-maxbackup: 10
  coredns:
    replicas: 2
    stub_domains:
      corp.example.com: [10.200.0.53]

files:
  - {path: /etc/kubernetes/audit.yaml, file: files/audit.yaml, roles: [master]}
  - {path: /usr/local/bin/disk-report, file: files/disk-report.sh, mode: "0755"}
  - {path: /var/lib/kubelet/config.json, secret: registry-login, roles: [node]}

jobs:
  - name: scratch-folder
    kind: task
    run: [install, -d, -m, "1777", /var/scratch]
    before: kubelet
    pools: [web]
  - name: disk-report
    kind: service
    run: [/usr/local/bin/disk-report, /]
    env: {INTERVAL: 300}

pods:
  - {file: files/heartbeat.yaml, template: false, pools: [web]}

addons:
  - addons/
  - {file: files/alerts.yaml, template: false}
