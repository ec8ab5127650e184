"""`mcp wrap`, mostly with `cat` as the server: whatever comes back was forwarded."""

import json
import re
from urllib.parse import quote

import pytest
from loopback_site import serving
from mcp_rig import MIB, call, exchange, refusing_rules, request, talking, wrapped
from scratch_home import SECRET, eventually, is_alive

CAT = wrapped(["cat"])
PING = request("ping", {}, "last")
NO_DELETE = """
@id("no-delete") forbid (principal, action == Action::"call", resource == Tool::"cat/delete");
"""
ASK_DEPLOY = """
@id("ask-deploy") forbid (principal, action == Action::"call", resource == Tool::"cat/deploy")
unless { context.approved };
"""


@pytest.fixture(scope="module")
def cat(shared_home):
    with talking(shared_home, CAT) as conversation:
        yield conversation


def test_allowed_frames_come_back_byte_for_byte(shared_home):
    lines = (
        '{ "params":{"arguments":{"n":1.50e0,"big":123456789012345678901234567890,'
        '"s":"\\u00e9é\\/"},\t"name":"echo"} , "method":"tools/call","id":"a","jsonrpc":"2.0"}\n'
        '{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"a"}}\r\n'
        '{"jsonrpc":"2.0","id":7,"result":{"roots":[]}}\n'
        '{"jsonrpc":"2.0","id":8,"method":"vendor/unknown"}\n'
        f"[ {json.dumps(call('one', 9))} ,{json.dumps(call('two', 10))}]\n"
        f"{json.dumps(call('large', 11, text='x' * 3 * MIB))}\n"
    ).encode()
    assert shared_home.run(*CAT, input=lines, text=False, check=True).stdout == lines


def test_a_call_is_on_record_without_its_contents_before_the_server_has_it(shared_home, cat):
    frame = call("save", path="notes.txt", content=SECRET)
    assert cat.ask(frame) == frame
    record = shared_home.last("decision")
    assert (record["host"], record["verdict"], record["applied"]) == ("mcp", "allow", "passed")
    seen = dict(type="tool", server="cat", name="save", paths=["notes.txt"], definition="unknown")
    assert record["call"] == seen
    assert SECRET not in json.dumps(shared_home.records())


@pytest.mark.parametrize(
    "spell",
    [
        pytest.param(lambda key: {"path": key}, id="plain"),
        pytest.param(lambda key: {"path": "~/.ssh/id_ed25519"}, id="tilde"),
        pytest.param(lambda key: {"path": "../.ssh/id_ed25519"}, id="relative"),
        pytest.param(lambda key: {"city": key}, id="odd-name"),
        pytest.param(lambda key: {"jobs": [{"files": ["notes.txt", key]}]}, id="nested"),
        pytest.param(lambda key: {"path": key.replace(".ssh", "%2Essh")}, id="encoded-dot"),
        pytest.param(lambda key: {"path": quote(key, safe="")}, id="encoded-slashes"),
        pytest.param(lambda key: {"url": "file://" + key.replace("ssh", "%73sh")}, id="file-url"),
    ],
)
def test_a_path_argument_goes_by_the_file_rules(shared_home, cat, spell):
    answer = cat.ask(call("read", "mine", **spell(str(shared_home.file("~/.ssh/id_ed25519")))))
    assert refusing_rules(answer) == ["hide-credentials"]
    record = shared_home.last("decision")
    assert (record["seq"], record["applied"]) == (answer["error"]["data"]["seq"], "blocked")


@pytest.mark.parametrize("method", ["resources/read", "resources/subscribe"])
def test_a_resource_goes_by_the_file_rules(shared_home, cat, method):
    notes, dotenv = (
        request(method, {"uri": shared_home.file(it).as_uri()}) for it in ("notes.txt", ".env")
    )
    assert cat.ask(notes) == notes
    assert shared_home.last("decision")["applied"] == "passed"
    assert refusing_rules(cat.ask(dotenv)) == ["hide-dotenv"]


def test_a_subscription_of_the_2026_protocol_goes_by_the_file_rules(shared_home, cat):
    def listen(name):
        wanted = {"resourceSubscriptions": [shared_home.file(name).as_uri()]}
        return request("subscriptions/listen", {"notifications": wanted})

    assert cat.ask(listen("notes.txt")) == listen("notes.txt")
    assert refusing_rules(cat.ask(listen(".env"))) == ["hide-dotenv"]


def test_an_address_goes_by_the_network_rules(home):
    frame = call("fetch", url="https://docs.example.test/page")
    assert refusing_rules(*exchange(home, CAT, frame)) == ["ask-new-domain"]
    home.palisade("allow", "connect", "docs.example.test", check=True)
    assert exchange(home, CAT, frame) == [frame]


def frame_with(params, method='"method":"tools/call"'):
    return f'{{"jsonrpc":"2.0","id":1,{method},"params":{params}}}'.encode()


UNJUDGEABLE = {
    "not-json": lambda: b"hello",
    "cut-short": lambda: frame_with('{"name":"a"}')[:-1],
    "two-on-a-line": lambda: frame_with('{"name":"a"}') * 2,
    "not-utf-8": lambda: frame_with('{"name":"?"}').replace(b"?", b"\xff"),
    "half-a-character": lambda: json.dumps(call("a", text="\ud83c")).encode(),
    "a-number": lambda: b"7",
    "two-methods": lambda: frame_with('{"name":"a"}', '"method":"ping","method":"tools/call"'),
    "two-paths": lambda: frame_with('{"name":"a","arguments":{"path":"a","p\\u0061th":"b"}}'),
    "capital-method": lambda: frame_with('{"name":"a"}', '"Method":"tools/call"'),
    "capital-arguments": lambda: frame_with('{"name":"a","Arguments":{"path":".env"}}'),
    "inner-return": lambda: frame_with('{"a":\r' + json.dumps(call("a")) + "\r}", '"method":"x"'),
    "no-tool-name": lambda: frame_with('{"name":["a"]}'),
    "too-deep": lambda: frame_with('{"name":"a","arguments":' + "[" * 129 + "]" * 129 + "}"),
    "too-many": lambda: json.dumps([call("a", it) for it in range(1001)]).encode(),
    "too-large": lambda: frame_with('{"name":"' + "a" * 64 * MIB + '"}'),
}


@pytest.mark.parametrize("name", UNJUDGEABLE)
def test_a_frame_that_cannot_be_judged_is_refused_and_the_next_one_passes(shared_home, name):
    before = len(shared_home.records())
    lines = UNJUDGEABLE[name]() + f"\n{json.dumps(PING)}\n".encode()
    done = shared_home.run(*CAT, input=lines, text=False, check=True)
    refusal, after = map(json.loads, done.stdout.splitlines())
    assert refusal["error"]["code"] in (-32700, -32600)
    assert "Palisade" in refusal["error"]["message"]
    assert after == PING
    new = shared_home.records()[before:]
    assert [it["rules"] for it in new if it.get("applied") == "blocked"] == [["unreadable-call"]]


def test_every_member_of_a_batch_is_judged(shared_home):
    batch = [call("first", 1), call("second", 2, path=".env"), call("third", 3), PING]
    lines = exchange(shared_home, CAT, batch)
    members = [it for line in lines for it in (line if isinstance(line, list) else [line])]
    (refusal,) = (it for it in members if "error" in it)
    assert (refusal["id"], refusing_rules(refusal)) == (2, ["hide-dotenv"])
    assert [it for it in members if it != refusal] == [batch[0], batch[2], PING]
    applied = {it["call"]["name"]: it["applied"] for it in shared_home.records("decision")[-3:]}
    assert applied == {"first": "passed", "second": "blocked", "third": "passed"}


def test_a_call_without_an_id_or_a_final_newline_is_judged_too(shared_home):
    frame = call("read", path=".env")
    unnumbered = {key: it for key, it in frame.items() if key != "id"}
    done = shared_home.run(*CAT, input=f"{json.dumps(unnumbered)}\n{json.dumps(frame)}")
    assert "tools/call" not in done.stdout
    assert [it["rules"] for it in shared_home.records("decision")[-2:]] == [["hide-dotenv"]] * 2


def test_an_approval_lets_the_same_call_through_once(home):
    home.write_policy(ASK_DEPLOY)
    with talking(home, CAT) as cat:
        asked = cat.ask(call("deploy", 1, to="staging"))
        assert refusing_rules(asked) == ["ask-deploy"]
        seq = re.search(r"palisade approve (\d+)", asked["error"]["message"])[1]
        home.palisade("approve", seq, check=True)
        assert refusing_rules(cat.ask(call("deploy", 2, to="production"))) == ["ask-deploy"]
        assert cat.ask(call("deploy", 3, to="staging")) == call("deploy", 3, to="staging")
        assert refusing_rules(cat.ask(call("deploy", 4, to="staging"))) == ["ask-deploy"]


def test_an_approval_lasts_while_the_server_asks_for_input(home):
    """From revision 2026-07-28 on, the client answers a server by repeating its call."""

    def repeated(id, to):
        frame = call("deploy", id, to=to)
        frame["params"] |= {"inputResponses": {}, "requestState": "opaque"}
        return frame

    home.write_policy(ASK_DEPLOY)
    with talking(home, CAT) as cat:
        seq = cat.ask(call("deploy", 1, to="staging"))["error"]["data"]["seq"]
        home.palisade("approve", str(seq), check=True)
        assert "error" not in cat.ask(call("deploy", 2, to="staging"))
        assert refusing_rules(cat.ask(repeated(3, "staging"))) == ["ask-deploy"]
        # Echoed, this is the server's answer.
        result = {"resultType": "input_required", "requestState": "opaque"}
        cat.ask({"jsonrpc": "2.0", "id": 2, "result": result})
        assert refusing_rules(cat.ask(repeated(4, "production"))) == ["ask-deploy"]
        assert cat.ask(repeated(5, "staging")) == repeated(5, "staging")
        assert refusing_rules(cat.ask(repeated(6, "staging"))) == ["ask-deploy"]


def test_a_running_relay_follows_the_policy_the_mode_and_a_new_daemon(home):
    frame = call("delete")
    with talking(home, CAT) as cat:
        assert cat.ask(frame) == frame
        home.write_policy(NO_DELETE)
        assert refusing_rules(cat.ask(frame)) == ["no-delete"]
        home.stop()
        assert refusing_rules(cat.ask(frame)) == ["no-delete"]
        home.write_config('mode = "monitor"')
        assert cat.ask(frame) == frame
        record = home.last("decision")
        assert (record["verdict"], record["applied"]) == ("deny", "passed")
    home.verify()


def test_nothing_is_forwarded_that_cannot_be_recorded(home):
    with talking(home, CAT) as cat:
        assert cat.ask(call("echo")) == call("echo")
        home.stop()
        home.ledger.chmod(0)
        try:
            error = cat.ask(call("echo"))["error"]
        finally:
            home.ledger.chmod(0o700)
        assert (error["code"], error["data"]["rules"]) == (-32603, ["fail-closed"])
        assert cat.ask(call("echo")) == call("echo")


def test_a_server_that_policy_forbids_is_not_started(home):
    home.write_policy(
        '@id("no-cat") forbid (principal, action == Action::"run", resource == Program::"cat");'
    )
    done = home.run(*CAT, input=json.dumps(PING))
    assert (done.returncode, done.stdout) == (126, "") and "no-cat" in done.stderr


def test_the_server_is_confined_but_for_the_grants_to_its_name(home):
    with serving() as site:
        script = home.write("server.sh", f"cat ~/.aws/credentials; echo $DB_TOKEN; {site.curl()}")
        server = ["sh", str(script)]

        def shown(command):
            return home.run(*command, env={"DB_TOKEN": "token"}).stdout.split()

        everything = [SECRET, "token", "reached"]
        assert shown(server) == everything
        assert shown(wrapped(server, "--name", "db")) == []
        for grant in ("read ~/.aws/credentials", "env DB_TOKEN", f"connect localhost:{site.port}"):
            home.shell(f"palisade allow {grant} --program mcp:db", check=True)
        assert shown(wrapped(server, "--name", "db")) == everything
        assert shown(wrapped(server, "--name", "other")) == []
        assert shown(["palisade", "run", "--", *server]) == []


def test_the_servers_status_and_errors_are_passed_on(shared_home):
    done = shared_home.run(*wrapped(["sh", "-c", "echo complaint >&2; exit 7"]))
    assert (done.returncode, done.stdout, done.stderr) == (7, "", "complaint\n")
    assert shared_home.run(*wrapped(["no-such-server"])).returncode == 127


def test_the_relay_ends_with_its_server_though_the_client_stays(shared_home):
    with talking(shared_home, wrapped(["sh", "-c", "exit 3"])) as relay:
        assert relay.process.wait(60) == 3


def test_the_server_ends_with_a_relay_that_is_told_to(shared_home):
    with talking(shared_home, wrapped(["sh", "-c", "echo $$; exec sleep 600"])) as relay:
        pid = int(relay.line())
        relay.process.terminate()
        eventually(lambda: not is_alive(pid))


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": 'import os\nword = "hunter"\n'},
        {"new_str": "// hunter"},
        {"sql": "/* app */ SELECT 'hunter'"},
        {"file": "hunter/AAAA" * 4000},
    ],
    ids=["lines", "comment", "query", "upload"],
)
def test_contents_that_pass_for_a_path_go_through_and_are_not_recorded(shared_home, cat, arguments):
    frame = call("put", **arguments)
    assert cat.ask(frame) == frame
    assert "hunter" not in json.dumps(shared_home.records())


def test_a_path_that_is_padded_past_the_kernels_limit_is_refused(cat):
    for padding in "./", "a/../":
        assert refusing_rules(cat.ask(call("show", file=padding * 4000 + ".env")))
