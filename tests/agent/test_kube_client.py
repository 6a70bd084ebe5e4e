import json
from http.server import BaseHTTPRequestHandler

from tests.loopback import http_server
from trustygen.agent.clients.kube import Api
from trustygen.agent.clients.web import Client


def test_a_list_without_items_is_empty():
    """Kubernetes 1.30 answers so for its admission policies."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"kind": "ValidatingAdmissionPolicyBindingList", "metadata": {}}).encode())

    with http_server(Handler) as server:
        assert list(Api(Client(server.url)).items("/bindings")) == []
