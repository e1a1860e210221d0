import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nnworkloads.conformance import case_ids

PATTERNS = ["Softmax/*/float32", "Softmax/*/float16", "Reshape"]
ONLY = [f"--nnw-only={pattern}" for pattern in PATTERNS]
SUITE = ["--pyargs", "nnworkloads.conformance.suite", "--nnw-output=out", *ONLY]


def merged():
    report = json.loads(Path("out/report.json").read_text())
    assert sorted(case["id"] for case in report["cases"]) == sorted(case_ids("quick", PATTERNS))
    return report


def test_a_vendors_one_line(run_pytest):
    Path("test_npu.py").write_text(
        f"from nnworkloads.conformance import pytest_suite\ntest_it = pytest_suite('Tail', only={PATTERNS})"
    )
    assert "1 failed, 1 passed" in run_pytest("test_npu.py", "--nnw-output=out", status=1).stdout
    assert merged()["groups"][0]["edits"]
    assert list(Path("out").glob("Softmax-*/model.tflite"))


@pytest.mark.slow
def test_known_failures_are_expected_and_strict(run_pytest, command):
    command("conform", "--backend=Tail", "--output=known", *(f"--only={pattern}" for pattern in PATTERNS), status=1)
    known = [*SUITE, "--nnw-known-failures=known/known-failures.toml"]
    assert "1 xfailed" in run_pytest(*known, "--nnw-backend=Tail").stdout
    assert "unexpected pass" in run_pytest(*known, "--nnw-backend=Sound", status=1).stdout


@pytest.mark.slow
def test_only_skips_is_no_success(run_pytest):
    assert "ran no case" in run_pytest(*SUITE, "--nnw-backend=Idle", status=1).stdout


@pytest.fixture
def ssh(tmp_path):
    """The ssh options that reach an sshd of this test's own, on loopback."""
    if not (sshd := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("sshd is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f"ListenAddress=127.0.0.1:{port} HostKey={tmp_path}/host AuthorizedKeysFile={tmp_path}/user.pub"
    settings += " StrictModes=no PidFile=none PasswordAuthentication=no"
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (config := tmp_path / "ssh_config").write_text(
        f"Host board\n HostName 127.0.0.1\n Port {port}\n User {getpass.getuser()}\n IdentityFile {tmp_path}/user\n"
        f" IdentitiesOnly yes\n BatchMode yes\n UserKnownHostsFile {tmp_path}/known_hosts\n"
    )
    with subprocess.Popen([sshd, "-D", "-f", os.devnull, *(f"-o{item}" for item in settings.split())]) as server:
        try:
            for _ in range(100):
                if subprocess.run(["ssh", "-F", config, "board", "true"], capture_output=True).returncode == 0:
                    break
                time.sleep(0.1)
            yield f"ssh=-F {config} board"
        finally:
            server.terminate()


def remote(ssh, interpreter, tmp_path):
    """An xdist specification for a login that has the unruly backends."""
    (wrapper := tmp_path / f"python-{len(list(tmp_path.glob('python-*')))}").write_text(
        f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(tmp_path / "site"))} exec {shlex.quote(str(interpreter))} "$@"\n'
    )
    wrapper.chmod(0o755)
    return f"--tx={ssh}//python={wrapper}//chdir={tmp_path}"


@pytest.mark.slow
def test_losing_a_board_loses_no_results(run_pytest, ssh, tmp_path):
    boards = [remote(ssh, sys.executable, tmp_path) for _ in range(2)]
    result = run_pytest(*SUITE, "--nnw-backend=Unplugged", "--dist=load", *boards)
    assert (tmp_path / "site/unplugged").exists()
    assert "1 rerun" in result.stdout
    assert merged()["problems"] == []


@pytest.mark.slow
def test_the_emulated_board_is_a_worker(run_pytest, ssh, board, tmp_path):
    run_pytest(*SUITE, "--nnw-backend=CpuAcc.armnn", "--dist=load", remote(ssh, board.python, tmp_path))
    report = merged()
    assert (report["machine"], report["backend"], report["problems"]) == ("Linux aarch64", "CpuAcc.armnn", [])


def test_the_plug_in_costs_other_projects_nothing():
    program = "import sys, nnworkloads.conformance.pytest_plugin; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
