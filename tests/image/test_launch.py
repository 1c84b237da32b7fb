"""The scripts in launch/ with the real container program and a real SIF. A short script stands in for pretrain."""

import os
import shutil
import ssl
import subprocess
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.commands import require, wait_for
from tests.image.test_image import def_image, inside  # noqa: F401
from tests.launch.shell import LAUNCH, environment, in_library, program

pytestmark = pytest.mark.image

SIGNALS = ["TERM", "INT", "HUP", "USR1", "USR2"]
DOWNLOAD = "import huggingface_hub, sys; print(huggingface_hub.get_session().get(sys.argv[1]).status_code)"


@pytest.fixture
def unbound(def_image):  # noqa: F811
    """Variables under which the container sees nothing of this test unasked."""
    stand_ins = str(Path("bin").absolute())
    names = {"NO_MOUNT": "tmp,cwd,home", "BIND": stand_ins}
    env = {f"APPTAINER_{name}": value for name, value in names.items()}
    return env | {"PRETRAIN_IMAGE": def_image, "APPTAINERENV_PREPEND_PATH": stand_ins}


def in_session(leader):
    return subprocess.run(["pgrep", "-ls", str(leader)], capture_output=True, text=True).stdout


@pytest.mark.parametrize("name", SIGNALS)
def test_the_image_stays_mounted_when_a_whole_session_is_signalled(name, unbound):
    save = "python -c 'import yaml; exit(75)'"
    program("pretrain", f'trap "{save}; exit \\$?" {name}; cut -d" " -f6 /proc/self/stat; sleep 180 & wait')
    command = ["bash", "-c", '. "$0"; find_runtime; want_nearest "$PWD"; pretrain_exec', LAUNCH / "lib/job.sh"]
    env = environment(**unbound, APPTAINER_USERNS="1")  # or root would have the kernel mount it
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True) as job:
        session = int(job.stdout.readline())
        assert "squashfuse" in in_session(session)
        subprocess.run(["pkill", f"-{name}", "-s", str(job.pid)], check=True)
    assert job.returncode == 75
    wait_for(lambda: not in_session(session), pause=0.2)


def test_any_folder_can_be_bound(unbound):
    marks = [chr(code).encode() for code in (1, 9, 10, 13, *range(32, 127), 0xE9, 0x3000) if not chr(code).isalnum()]
    names = [b"a" + mark + end for mark in marks if mark != b"/" for end in (b"", b"b")]
    folders = [Path(os.fsdecode(name)).absolute() for name in (*names, b"latin/\xe9", b"windows/a\r\nb", b"$(x)")]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "here").touch()
    program("pretrain", "find .. -name here -printf x")
    code = 'find_runtime; cd bin; for folder; do want_folder "$folder"; done; ask_pretrain said; echo "${#said}"'
    assert int(in_library(code, *folders, **unbound)) == len(folders)


@pytest.fixture
def server():
    """The address of an HTTPS server whose authority is known only to site/."""
    require(shutil.which("openssl"), "openssl")
    for name in ("site", "store"):
        Path(name).mkdir()
    names = "-subj /CN=site -addext subjectAltName=IP:127.0.0.1"
    make = f"openssl req -x509 -newkey rsa:2048 -nodes {names} -keyout key -out store/ca.pem"
    subprocess.run(f"{make} && ln -s $PWD/store/ca.pem site && openssl rehash site", shell=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("store/ca.pem", "key")
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as listening:
        listening.socket = context.wrap_socket(listening.socket, server_side=True)
        threading.Thread(target=listening.serve_forever).start()
        yield f"https://127.0.0.1:{listening.server_port}/"
        listening.shutdown()


@pytest.mark.parametrize(("name", "path"), [("SSL_CERT_FILE", "site/ca.pem"), ("SSL_CERT_DIR", "site")])
def test_a_sites_own_authority_is_trusted(name, path, server, unbound):
    program("pretrain", 'exec python -c "$@"')
    certificates = {"SSL_CERT_FILE": "/no/such/file", name: str(Path(path).absolute())}
    code = 'find_runtime; cd bin; ask_pretrain said "$@" && echo "$said"'
    assert in_library(code, DOWNLOAD, server, **unbound, **certificates).split() == ["200"]


def test_by_hand_the_hosts_certificates_are_passed_over_if_the_image_lacks_them(def_image):  # noqa: F811
    names = ["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    code = f"import huggingface_hub, os; huggingface_hub.get_session(); print([n for n in {names} if n in os.environ])"
    assert inside(def_image, "python", "-c", code, **dict.fromkeys(names, "/etc/pki/tls/certs/ca-bundle.crt")) == "[]\n"
