import socket

import pytest
import requests

from trustygen.lab.localcloud.messages import Response
from trustygen.lab.localcloud.server import Server


class Echo(Server):
    acted = 0

    def handle(self, request):
        self.acted += 1
        if request.path == "/json":
            request.json()
        return Response(body=request.body or b"0123456789")


@pytest.fixture
def echo():
    with Echo() as server:
        yield server


def test_requests_are_logged_with_their_outcome(echo):
    assert requests.post(f"{echo.url}/a%2Fb?x=1&x=2", data=iter([b"ab", b"cd"])).content == b"abcd"
    [logged] = echo.requests
    assert (logged.method, logged.path, logged.every("x"), logged.status) == ("POST", "/a%2Fb", ["1", "2"], 200)


def test_a_fault_strikes_only_the_chosen_requests(echo):
    echo.fail("unavailable", times=2, after=1, path="^/a", method="GET")
    statuses = [requests.get(echo.url + path).status_code for path in ("/a", "/b", "/a", "/a", "/a")]
    assert statuses == [200, 200, 503, 503, 200]
    assert echo.acted == 3


@pytest.mark.parametrize(("kind", "acted"), [("down", 0), ("lose-reply", 1), ("truncate", 1)])
def test_hanging_up(echo, kind, acted):
    echo.fail(kind, times=None)
    with pytest.raises(requests.RequestException):
        requests.get(echo.url)
    assert echo.acted == acted
    echo.heal()
    assert requests.get(echo.url).ok


@pytest.mark.parametrize("kind", ["corrupt-upload", "corrupt-download"])
def test_corruption_keeps_the_length(echo, kind):
    echo.fail(kind)
    assert requests.put(echo.url, data=b"aaaaa").content == b"aa`aa"


def test_a_trickle_starts_the_body_and_holds_back_the_rest(echo):
    echo.fail("trickle")
    with requests.put(echo.url, data=b"0" * 1000, stream=True) as reply:
        assert reply.raw.read(1) == b"0"
        echo.stop()
        with pytest.raises(requests.RequestException):
            _ = reply.content


def test_a_request_that_is_cut_short_is_not_acted_on(echo):
    with socket.create_connection((echo.address, echo.port)) as connection:
        connection.sendall(b"PUT / HTTP/1.1\r\nContent-Length: 10\r\n\r\nabc")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert echo.acted == 0


def test_a_body_that_is_not_json_is_the_callers_mistake(echo):
    assert requests.post(f"{echo.url}/json", data=b"{").json()["error"]["code"] == 400


def test_stopping_ends_open_connections_and_starting_again_keeps_the_port(echo):
    url = echo.url
    with requests.Session() as session:
        assert session.get(url).ok
        echo.stop()
        with pytest.raises(requests.ConnectionError):
            session.get(url)
        echo.start()
        assert session.get(url).ok
