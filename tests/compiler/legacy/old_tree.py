"""A small tree with the habits of Kubernetes' own: JSON with comments, flags inside `sh -c`, blank image tags."""

from tests.compiler.saltbase.trees import managed

PODS = "/etc/kubernetes/manifests"


def _pod(name, image, command, cpu, port):
    return (
        "# a comment, which JSON has not\n"
        f'{{"apiVersion": "v1", "kind": "Pod", "metadata": {{"name": "{name}", "namespace": "kube-system"}},\n'
        f' "spec": {{"hostNetwork": true, "containers": [{{"name": "main", "image": "{image}",\n'
        f'  "command": ["/bin/sh", "-c", "{command} 1>>/var/log/{name}.log 2>&1"],\n'
        f'  "resources": {{"requests": {{"cpu": {cpu} }} }},\n'
        f'  "livenessProbe": {{"httpGet": {{"port": {port}, "path": "/healthz"}} }} }}],\n'
        f'  "volumes": [{{"name": "log", "hostPath": {{"path": "/var/log/{name}.log"}} }}] }} }}\n'
    )


def _component(name, flags, port):
    image = f"{{{{ pillar.kube_docker_registry }}}}/{name}:{{{{ pillar['{name}_docker_tag'] }}}}"
    return _pod(name, image, f"/usr/local/bin/{name} {flags}", '"100m"', port)


FILES = {
    "pillar/top.sls": "base:\n  '*': [docker-images]\n",
    "pillar/docker-images.sls": "kube-proxy_docker_tag: #blank\nshade: blue\n",
    "salt/top.sls": """
        base:
          'roles:kubernetes-pool':
            - match: grain
            - node
          'roles:kubernetes-master':
            - match: grain
            - master
        {% if pillar.get('enable_cluster_dns', '').lower() == 'true' %}
            - dns
        {% endif %}
    """,
    "salt/master.sls": managed(f"{PODS}/etcd.manifest", "etcd.manifest", """context: {cpulimit: '"200m"'}""")
    + managed(f"{PODS}/kube-apiserver.manifest", "api.manifest")
    + managed(f"{PODS}/kube-scheduler.manifest", "scheduler.manifest"),
    "salt/node.sls": managed(f"{PODS}/kube-proxy.manifest", "proxy.manifest", "context: {cpurequest: 20m}"),
    "salt/dns.sls": managed("/etc/kubernetes/addons/dns/dns.yaml", "dns.yaml"),
    "salt/etcd.manifest": _pod("etcd-server", "example.com/etcd:2", "/usr/local/bin/etcd", "{{ cpulimit }}", 4001),
    "salt/api.manifest": _component(
        "kube-apiserver", "--secure-port=443 --cloud-provider={{ grains.cloud }} {{ pillar.apiserver_test_args }}", 8080
    ),
    "salt/scheduler.manifest": _component(
        "kube-scheduler", "--master=127.0.0.1:8080{{ pillar.scheduler_test_log_level }}", 10251
    ),
    "salt/proxy.manifest": """
        apiVersion: v1
        kind: Pod
        metadata: {name: kube-proxy, namespace: kube-system, labels: {shade: {{ pillar.shade }} }}
        spec:
          hostNetwork: true
          containers:
          - name: kube-proxy
            image: {{ pillar['kube_docker_registry'] }}/kube-proxy:{{ pillar['kube-proxy_docker_tag'] }}
            resources:
              requests:
                cpu: {{ cpurequest }}
            securityContext: {privileged: true}
            command:
            - /bin/sh
            - -c
            - kube-proxy --master=https://{{ grains.api_servers }} {{ pillar.kubeproxy_test_args }}
    """,
    "salt/dns.yaml": """
        apiVersion: v1
        kind: Service
        metadata: {name: kube-dns, namespace: kube-system}
        spec: {clusterIP: {{ pillar.dns_server }}, ports: [{port: 53}]}
    """,
}
