"""Host lists: every form, as any editor saves it, and the errors for bad ones."""
import codecs
import resource

import pytest
from harness import SANITIZED, SOURCE, WIREUP
from harness.ssh import rsh_to_here

pytestmark = pytest.mark.plain
SAMPLES = {
    "open_mpi": ["aa", "aa", "bb", "-l ann -p 2222 cc", "aa", "fd00::1", "fd00::1"],
    "hydra": ["aa", "aa", "bb", "fd00::1", "fd00::1", "fd00::2"],
    "slurm": ["n09", "n10", "r0_b3-eth2", "r0_b1-eth2", "r1_b3-eth2", "r1_b1-eth2"],
    "pbs": ["aa", "aa", "bb", "aa"],
    "grid_engine": ["aa.example", "aa.example", "bb", "cc"],
    "torque": ["aa", "aa", "bb", "cc"],
    "etc_hosts": ["aa", "bb.example", "10.0.0.3"],
    "sinfo": ["n1", "n2", "n4", "gpu1"],
    "ansible": ["aa", "-l ann n01", "-l ann n01", "n03", "-p 2222 db-a", "-p 2222 db-b",
                "-l bob 10.0.0.9"],
    "spreadsheet": ["aa", "aa", "bb", "n1", "n3"]}

EDITORS = {
    "as it is": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "no final newline": lambda text: text.rstrip().encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "blanks": lambda text: ("\n " + text.replace("\n", " \n\n\t").replace("=", " = ")).encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "Latin-1": lambda text: text.encode("latin-1"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be")}


@pytest.fixture
def run(network, scratch):
    rsh = rsh_to_here(scratch)

    def run(*words, **options):
        (scratch / "logins").write_text("")
        return network.run(WIREUP, "run", "--bind", "none", "--rsh", rsh, *words,
                           "sh", "-c", "echo $WIREUP_RANK $LOGIN", **options)

    return run


@pytest.fixture
def logins(run, scratch):
    """What ssh was given for each rank. There must have been one ssh for each."""
    def logins(*words):
        found = dict(line.split(" ", 1) for line in run(*words).out.splitlines())
        assert sorted((scratch / "logins").read_text().splitlines()) == sorted(set(found.values()))
        return [found[str(rank)] for rank in range(len(found))]

    return logins


@pytest.fixture
def refusal(run, scratch):
    def refusal(*words, **options):
        job = run(*words, status=2, **options)
        assert not (scratch / "logins").read_text() and job.err.count("\n") == 1
        return job.err

    return refusal


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_means_the_same_however_it_is_saved(logins, scratch, sample):
    text = (SOURCE / "tests/system/hostfiles" / sample).read_text(encoding="utf-8")
    for editor, save in EDITORS.items():
        (scratch / "hosts").write_bytes(save(text))
        assert logins("--hostfile", "hosts") == SAMPLES[sample], editor


def test_lists(logins):
    for text, expected in {
            "a,b:2,c:0,a": "a b b a", "lx[15,18,32-33]": "lx15 lx18 lx32 lx33",
            "n[0998-1000]": "n0998 n0999 n1000", "n[9-10]": "n9 n10", "a[2,1,2],b7": "a2 a1 a2 b7",
            "a[1-2] b\nc, d,": "a1 a2 b c d", "n[1-2]:2": "n1 n1 n2 n2",
            "10.0.0.[1-2]": "10.0.0.1 10.0.0.2", "::3,[::2]:2,fd00::1:4": "::3 ::2 ::2 fd00::1:4",
            "fe80::1%eth0,[fe80::2%ib0.8001]:2": "fe80::1%eth0 fe80::2%ib0.8001 fe80::2%ib0.8001",
            "H1,h1,h1.,GPU": "h1 h1 h1 GPU", "FD00:0::1,fd00::1": "fd00::1 fd00::1",
            "n[8:10],m[1:5:2]:1,r[a:b]": "n8 n9 n10 m1 m3 m5 ra rb", "Host,Rack": "Host Rack",
            "a slots=2 b c[1-2] max_slots=2": "a a b c1 c1 c2 c2"}.items():
        assert logins("--hosts", text) == expected.split(), text


def test_other_users_and_ports_get_their_own_ssh(logins):
    assert logins("--hosts", "a,u@a", "--hosts", "a port=23") == ["a", "-l u a", "-p 23 a"]


def test_n_fills_the_slots_in_order_and_wraps_round(logins, refusal):
    assert logins("--hosts", "a:2,b:2,c", "-n", 3) == list("aab")
    assert logins("--hosts", "a:2,z:0,b", "-n", 7) == list("aabaaba")
    assert logins("--hosts", "a slots=2 max_slots=3 b", "-n", 6) == list("aababb")
    assert logins("--hosts", "a slots=1 max_slots=1 b a", "-n", 5) == list("ababb")
    assert "max_slots allow only 3" in refusal("--hosts", "a slots=2 max_slots=3", "-n", 4)


def test_a_million_names_are_accepted(logins):
    assert logins("--hosts", "r[000-999]n[000-999]", "-n", 2) == ["r000n000", "r000n001"]


def test_a_bad_line_is_named_with_its_cause(refusal, scratch):
    for line, cause in {
            "-oProxyCommand=x": "-oProxyCommand=x", "-v": "must start with", "a&b": "'&'",
            "$(id)": "'$'", "a`b`": "'`'", "'a'": "'''", "a/b": "'/'", "nö": "0xc3",
            "a\x1b[2J": "0x1b", "-l@a": "user name", "a&b@c": "user name", "@a": "user name",
            "a user=-x": "user name", "u@": "must start with", "u@-a": "must start with",
            "a:x": "number of slots", "a:": "number of slots", "a:-1": "number of slots",
            "a slots=99999999999": "number of slots", "a:1:2": "HOST:SLOTS", "a:2 slots=2": "twice",
            "a slots=3 max_slots=2": "above its max_slots", "a slot=2": "slot=2",
            "slots=2": "no host before", "a port=0": "not a port", "a port=65536": "not a port",
            "n[1-": "bad range", "n[]": "bad range", "n[1,,2]": "bad range", "n[a-c]": "bad range",
            "n[1[2]]": "bad range", "n[3-1]": "backwards", "n1]": "']'", "[fd00::g]": "IPv6",
            "fe80::1%a&b": "IPv6", "fe80::1%": "IPv6", "n[1:3:0]": "bad range",
            "a port=1 port=2": "twice", "u@a user=v": "twice", "u" * 300 + "@a": "longer than",
            "a,4": "is a number", "a 4 slots=2": "is a number",
            "a" * 300: "longer than", "a" * 250 + "[1000]": "longer than"}.items():
        (scratch / "hosts").write_bytes(f"# first\r\ngood\r\n\r\n{line}\r\nlast".encode())
        error = refusal("--hostfile", "hosts")
        assert error.startswith("wireup: hosts:4: ") and cause in error and "\x1b" not in error
        assert refusal("--hosts", line) == error.replace("hosts:4", "--hosts")


def test_a_semicolon_separates_only_in_a_file(refusal):
    assert "';'" in refusal("--hosts", "a;b")


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   ", ", ", " | "])
def test_a_table_gives_its_column_of_hosts(logins, scratch, separator):
    rows = [["HOSTNAME", "Rack", "Role"], ["h1", "r1", "server"], ["h2", "r1", "node"],
            ["H1", "r2", "nodes"]]
    for title, order, form in ("", 1, "{}"), ("List of hosts\n\n", -1, "{}"), ("", 1, '"{}"'):
        if separator.strip(" ") or form == "{}":
            (scratch / "hosts").write_text(title + "".join(
                separator.join(map(form.format, row[::order])) + "\n" for row in rows))
            assert logins("--hostfile", "hosts") == ["h1", "h2"]


def test_files_that_name_two_hosts(logins, scratch):
    for text in ["h1 h2", "h1;h2", "h1,\n,,\nh2,\n", '"h1"\n""\n"h2"', "sep=;\nh1;\nh2;",
                 "Host\nh1\nh2", "node\nh1\nh2", "Hosts:\nh1, h2", "Our nodes\nHostname\nh1\nh2",
                 "  hosts (2):\n    h1\n    h2", "```\nh1\nh2\n```", "Hosts to test\nh1\nh2",
                 "| Host | Rack |\n|---|---|\n| h1 | r1 |\n| h2 | r1 |",
                 "Host list\n2025-03-04\nName,IP\nh1,10.0.0.1\nName,IP\nh2,10.0.0.2",
                 "IP Hostname\n10.0.0.1 h1\n10.0.0.2 h2", "NODELIST\nh1\nh1\nh2",
                 "NODELIST NODES PARTITION STATE\nh1 1 a* idle\nh1 1 b idle\nh2 1 a* idle",
                 "PARTITION NODES(A/I/O/T) NODELIST\na 0/2/0/2 h[1-2]\nempty 0/0/0/0",
                 "Host,Cores\nh1,1\nh2,1\nSum,2", "Host,Cores\nh1,1\nh2,1\nGrand Total,2",
                 "x ansible_host=h1\ny ansible_host=h2\nz ansible_host=H1"]:
        (scratch / "hosts").write_text(text)
        assert logins("--hostfile", "hosts") == ["h1", "h2"], text


def test_hosts_are_not_taken_for_titles_or_columns(logins, scratch):
    for text, expected in {
            "server\nclient": "server client", "server:1\nh1": "server h1", "Ada\nBob": "Ada Bob",
            "Head:1\nh1": "Head h1", "head\n\nh1": "head h1", "n1 n2\nn[3-4],n5": "n1 n2 n3 n4 n5",
            "server 2\nclient 1": "server server client", "a b c": "a b c", "node": "node",
            "host slots=2\nb": "host host b", "10.0.0.1 2\n10.0.0.2": "10.0.0.1 10.0.0.1 10.0.0.2",
            "Host\nh1\nh1": "h1 h1"}.items():
        (scratch / "hosts").write_text(text)
        assert logins("--hostfile", "hosts") == expected.split(), text


def test_an_ambiguous_file_is_refused_with_the_line_and_the_cause(refusal, scratch):
    column, title = "may be another host or another column", "may be a title"
    for text, (line, cause) in {
            "h1,r1\nh2,r1": (1, column), "h1\nh2\tspare": (2, column), "h1 10.0.0.1": (1, column),
            "10.0.0.1;h1\n10.0.0.2;h2": (1, column), "10.0.0.1 10.1.0.1\n10.0.0.2": (1, column),
            "h1,servers\nh2,clients": (1, column), "ada,node\nbob,head": (1, column),
            "Production\nh1": (1, title), "My cluster\n\nh1": (1, title), "rack 1\nh1": (1, title),
            "h1\nh2\nTotal": (3, title), "server\nh1": (1, title), "Rechner;Ort\nh1;a": (1, title),
            "Host,Rack\nh1,r1\nSpares,\nh2,r1": (3, title), "h1\n;h2": (2, "comment"),
            "h1 1 debug idle\nh2 1 debug idle": (1, "is a number"),
            "a slots=2\nhost\nb": (1, "line 2 below it is a header"),
            "Rack,Host\nr1,h1\nr2,": (3, 'nothing under "Host"'),
            "Host h1\n  HostName 10.0.0.1": (2, "is a label"),
            "Host,Rack\nh1,r1\nName,Owner\nh2,ann": (3, "is a label"),
            "Notes,Host\nnew,fast,h1": (2, "does not fit"),
            "Hosts to test\nh1 h2": (2, "does not fit"),
            "REASON NODELIST\nNot responding h1": (2, "does not fit"),
            'Host,Notes\nh1,"open\nh2,x': (2, "never closes"),
            "10.0.0.1 r1\n10.0.0.2 r1": (2, "has both"), "10.0.0.1 h1\nh2": (2, "not an address"),
            "---\nall:\n  hosts:\n    h1:": (2, "YAML"), "[a]\nh1 h2": (2, "own line"),
            "[a]\nh1\n[b]\nh1\n[a:vars]\nansible_user=x\n[b:vars]\nansible_user=y": (4, "x and y"),
            "[a]\nh1\n[a:children]\na": (2, "contain each other")}.items():
        (scratch / "hosts").write_text(text)
        error = refusal("--hostfile", "hosts")
        assert error.startswith(f"wireup: hosts:{line}: ") and cause in error, text


def test_a_huge_range_is_refused_without_being_made(refusal):
    def little_memory():
        if not SANITIZED:  # which reserves terabytes
            resource.setrlimit(resource.RLIMIT_DATA, (16 << 20, 16 << 20))

    for text in ("n[0-1000000]", "n[0-999999999999999999]", "a[1-1001]b[1-1000]",
                 "n" + "[0-99999]" * 20, "a,n[1-1000000]"):
        assert "1,000,000 names" in refusal("--hosts", text, preexec_fn=little_memory)


def test_a_file_that_is_no_list_is_named(refusal, scratch):
    (scratch / "empty").write_text("# none\n")
    (scratch / "wide").write_text("a\n", encoding="utf-32")
    (scratch / "unmarked").write_text("a\n", encoding="utf-16-le")
    (scratch / "cut").write_bytes("a\n".encode("utf-16")[:-1])
    (scratch / "header").write_text("Hostname,Rack\n")
    for path, cause in {"missing": "No such file", ".": "directory", "empty": "names no host",
                        "header": "names no host", "cut": "UTF-8",
                        "unmarked": "UTF-8 or UTF-16: save it as CSV or plain text",
                        "wide": "UTF-8", "/dev/zero": "too large"}.items():
        error = refusal("--hostfile", path)
        assert path in error and cause in error
    assert "names no host" in refusal("--hosts", "")
    assert "0 slots" in refusal("--hosts", "a:0")
