import tarfile

import pytest

from tests.compiler.saltbase.trees import managed, write_tree
from trustygen.compiler.saltbase.states import managed_files
from trustygen.compiler.saltbase.tree import open_tree
from trustygen.errors import InputError

TOP = "base:\n  '*':\n    - a\n"
SIMPLE = {"top.sls": TOP, "a.sls": managed("/m/a", "a.yaml"), "a.yaml": "a\n"}
CHECKOUT = {
    "cluster/saltbase/salt/top.sls": TOP,
    "cluster/saltbase/salt/a.sls": managed("/m/dns", "kube-addons/dns/dns.in"),
    "cluster/saltbase/pillar/top.sls": "base:\n  '*': [one, two]\n",
    "cluster/saltbase/pillar/one.sls": "a: 1\nb: 1\nc: 1\nmode: 0755\n",
    "cluster/saltbase/pillar/two.sls": "b: {{ grains.id }}\nc: 2\n",
    "cluster/addons/dns/dns.in": "{{ pillar.a }} {{ pillar.b }} {{ pillar.c }} {{ pillar.mode }}\n",
}


def texts(path, pillar=None, roles=("master",), **options):
    files = managed_files(open_tree(path), pillar or {}, {"id": "vm", "roles": roles}, ("/m",), **options)
    return {file.path: file.rendered.text for file in files}


def problems(path, **options):
    with pytest.raises(InputError) as caught:
        texts(path, **options)
    return caught.value.findings


def test_top_selects_by_whole_role_names_and_by_its_own_jinja(tmp_path):
    top = """
        base:
          'v*': [every]
          'roles:master':
            - match: grain
            - net.master
        {% if pillar.get('extra', '').lower() == 'true' %}
            - extra
        {% endif %}
          'roles:master-2':
            - match: grain
            - absent
    """
    states = {"every.sls": "every", "net/master.sls": "net", "extra/init.sls": "extra"}
    write_tree(
        tmp_path, {"top.sls": top, "x": "x"} | {file: managed(f"/m/{name}", "x") for file, name in states.items()}
    )
    assert list(texts(tmp_path, {"extra": "True"})) == ["/m/every", "/m/extra", "/m/net"]
    assert list(texts(tmp_path, roles=["master-3"])) == ["/m/every"]
    (finding,) = problems(tmp_path, pillar={"extra": True})
    assert (finding.origin.line, "quotes" in finding.hint) == (6, True)


def test_spellings_of_a_state(tmp_path):
    state = """
        include: [.more]
        by-name:
          file:
            - managed
            - name: /m/named
            - source: [salt://absent, salt://raw]
            - mode: 0600
        several:
          file.managed:
            - names: [/m/one, /m/gone, /m-other/x]
            - source: salt://raw
        /m/gone: file.absent
        docker:
          service.running: [{enable: true}]
    """
    write_tree(
        tmp_path,
        {"top.sls": TOP, "a/init.sls": state, "a/more.sls": managed("/m/more", "x"), "x": "", "raw": "{{ raw }}"},
    )
    files = managed_files(open_tree(tmp_path), {}, {}, ("/m/",))
    assert [(f.path, f.rendered.text, f.mode) for f in files] == [
        ("/m/more", "", 0o644),
        ("/m/named", "{{ raw }}", 0o600),
        ("/m/one", "{{ raw }}", 0o644),
    ]


def test_the_callers_context_wins_over_the_states_and_that_over_its_defaults(tmp_path):
    state = managed("/m/a", "a.yaml", "context: {b: 2, c: 2}", "defaults: {a: 1, b: 1}")
    write_tree(tmp_path, SIMPLE | {"a.sls": state, "a.yaml": "{{ a }}{{ b }}{{ c }}"})
    assert texts(tmp_path, context_for=lambda source: {"c": source.path}) == {"/m/a": "12/m/a"}


def test_recurse_with_patterns(tmp_path):
    state = r"""
        /m/d:
          file.recurse:
            - source: salt://d
            - include_pat: E@^.+\.yaml$
            - exclude_pat: '*skip*'
    """
    write_tree(
        tmp_path,
        {"top.sls": TOP, "a.sls": state, "d/a.yaml": "a", "d/e/b.yaml": "b", "d/README": "", "d/skip.yaml": ""},
    )
    assert texts(tmp_path) == {"/m/d/a.yaml": "a", "/m/d/e/b.yaml": "b"}


def test_a_set_carries_into_the_next_round_and_not_past_the_loop(tmp_path):
    template = (
        "{% set s = '' %}{% for h in 'abc' %}{% if s %}{% set s = s ~ ',' %}{% endif %}{% set s = s ~ h %}"
        "{% for i in 'xy' %}{% set s = s ~ i %}{% if loop.last %}({{ s }}){% endif %}{% endfor %}{% endfor %}[{{ s }}]"
    )
    assert texts(write_tree(tmp_path, SIMPLE | {"a.yaml": template})) == {"/m/a": "(axy)(a,bxy)(a,b,cxy)[]"}


def test_includes_and_imports_stay_fresh_and_map_to_their_line(tmp_path):
    template = "{% from 'lib' import seen %}{% do seen.append(1) %}{{ seen }}\n{% include 'part' %}\nend\n"
    write_tree(tmp_path, SIMPLE | {"a.yaml": template, "lib": "{% set seen = [] %}", "part": "p\n{{ grains.id }}"})
    for _ in range(2):
        (file,) = managed_files(open_tree(tmp_path), {}, {"id": "vm"}, ("/m",))
        assert (file.rendered.text, file.rendered.source_lines) == ("[1]\np\nvm\nend\n", (1, 2, 2, 3))


@pytest.mark.parametrize("shape", ["checkout", "saltbase", "tarball", "crlf"])
def test_every_shape_of_tree_with_its_pillar_and_addons(tmp_path, shape):
    files = {name: text.replace("\n", "\r\n") if shape == "crlf" else text for name, text in CHECKOUT.items()}
    path = write_tree(tmp_path / "k", files)
    if shape == "saltbase":
        path /= "cluster/saltbase"
    elif shape == "tarball":
        with tarfile.open(tmp_path / "salt.tar.gz", "w:gz") as archive:
            archive.add(path / "cluster/saltbase", "kubernetes/saltbase")
            archive.add(path / "cluster/addons", "kubernetes/saltbase/salt/kube-addons")
        path = tmp_path / "salt.tar.gz"
    assert texts(path, {"c": 3}) == {"/m/dns": "1 vm 3 755\n"}


@pytest.mark.parametrize(
    ("changes", "code", "place"),
    [
        ({"a.sls": managed("/m/a", "absent")}, "missing-source", "a.sls:3"),
        ({"top.sls": "base:\n  '*':\n    - absent\n"}, "missing-source", "top.sls:3"),
        ({"a.yaml": "x\n{% include 'absent' %}"}, "missing-source", "a.yaml:2"),
        ({"a.yaml": "x\nimage: proxy:{{ pillar.tag }}"}, "image-without-tag", "a.yaml:2"),
        ({"a.sls": managed("/m/a", "../secret")}, "outside-tree", "a.sls:3"),
        ({"a.sls": managed("/m/a", "link")}, "outside-tree", "a.sls:3"),
        ({"a.yaml": "x\n{% include '../secret' %}"}, "outside-tree", "a.yaml:2"),
        ({"a.yaml": "x\n{% include 'a.yaml' %}"}, "runaway-template", "a.yaml:2"),
        ({"a.yaml": "{{ salt['mine.get']('x').values()[0] }}"}, "unsupported-salt-feature", "a.yaml:1"),
        ({"a.sls": managed("/m/a", "a.yaml", "unless: test -e x")}, "unsupported-salt-feature", "a.sls:5"),
        ({"a.sls": managed("/m/a", "a.yaml").replace("jinja", "mako")}, "unsupported-salt-feature", "a.sls:4"),
        ({"a.sls": "/m/a:\n  file.symlink: [{target: /x}]"}, "unsupported-salt-feature", "a.sls:1"),
        ({"a.sls": SIMPLE["a.sls"] + "extend:\n  /m/a: {}"}, "unsupported-salt-feature", "a.sls:5"),
        ({"a.sls": "#!py\n"}, "unsupported-salt-feature", "a.sls:1"),
        ({"top.sls": "base:\n  'G@a:b':\n    - match: compound"}, "unsupported-salt-feature", "top.sls:2"),
        ({"a.sls": SIMPLE["a.sls"] * 2}, "bad-tree", "a.sls:5"),
        ({"a.sls": "{% if true %}\n{% endif %}\na: b: c"}, "bad-tree", "a.sls:3"),
        ({"a.sls": "a: " + "[" * 5000}, "bad-tree", "a.sls:1"),
    ],
)
def test_problems_are_errors_at_their_line(project, changes, code, place):
    path = write_tree(project.folder / "tree", SIMPLE | changes)
    (path / "link").symlink_to(project.write("secret", "secret"))
    (finding,) = problems(path, pillar={"tag": None})
    assert (finding.code, f"{finding.origin.file}:{finding.origin.line}") == (code, f"tree/{place}")


def test_every_files_problem_in_one_run(tmp_path):
    state = managed("/m/a", "a.yaml") + managed("/m/b", "b.yaml") + managed("/m/c", "absent")
    write_tree(tmp_path, SIMPLE | {"a.sls": state, "a.yaml": "{{ cpurequest }}", "b.yaml": "{% if %}"})
    findings = {finding.code: finding for finding in problems(tmp_path)}
    assert findings.keys() == {"unset-variable", "template-error", "missing-source"}
    assert "context in" in findings["unset-variable"].hint


@pytest.mark.parametrize(
    ("name", "says"), [("absent", "does not exist"), (".", "no top.sls"), ("file", "not a folder")]
)
def test_what_is_not_a_tree(tmp_path, name, says):
    (tmp_path / "file").write_text("text")
    with pytest.raises(InputError, match=says):
        open_tree(tmp_path / name)


def like_kubernetes(folder, state):
    files = {f"salt/{name}": text for name, text in (SIMPLE | {"a.sls": state}).items()}
    return open_tree(write_tree(folder, files | {"pillar/top.sls": "", "pillar/docker-images.sls": ""}))


@pytest.mark.parametrize("folder", ["{{ pillar.folder }}", "{{ salt['pillar.get']('folder') }}", "{{ '/' ~ 'pods' }}"])
def test_a_state_may_compute_its_destination(tmp_path, folder):
    state = "{% if true %}\n" + managed(f"{folder}/a", "a.yaml") + "{% endif %}"
    tree = like_kubernetes(tmp_path, state)
    pillar = {"folder": "/pods"} if "folder" in folder else {}
    assert [file.path for file in managed_files(tree, pillar, {}, ("/pods",))] == ["/pods/a"]


def test_a_state_that_cannot_write_a_wanted_file_needs_no_variables(tmp_path):
    tree = like_kubernetes(tmp_path, "{% if grains.os == 'Debian' %}\ndocker: pkg.installed\n{% endif %}")
    assert managed_files(tree, {}, {}, ("/etc/kubernetes/manifests",)) == []
