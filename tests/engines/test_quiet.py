"""Engines' logs are held back, and nothing else is."""

import os
import threading

import pytest

import nnworkloads as nw


def test_the_log_is_held_back_and_given_to_the_caller(capfd):
    os.write(2, b"before\n")
    with nw.quiet() as log:
        os.write(1, b"Info: out\n")
        os.write(2, b"INFO: err\n\xff\n")
    os.write(1, b"after\n")
    assert sorted(log) == ["INFO: err", "Info: out", "\ufffd"]
    assert capfd.readouterr() == ("after\n", "before\n")


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_verbose_log_goes_to_standard_error_only(capfd, monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("NNWORKLOADS_VERBOSE", "1")
    with nw.quiet(verbose=not by_variable):
        os.write(1, b"out\n")
        os.write(2, b"err\n")
    assert capfd.readouterr() == ("", "err\nout\n")


def test_an_error_quotes_the_errors_of_the_log(capfd):
    with pytest.raises(nw.BackendError) as raised, nw.quiet():
        os.write(2, b"INFO: starting\nERROR: [file.cc:3] no such \x1b[2Jkernel\n")
        raise RuntimeError("it\nfailed")
    message = str(raised.value)
    assert message.startswith("it failed (its log: no such ")
    assert "starting" not in message
    assert "\x1b" not in message
    assert capfd.readouterr() == ("", "")


def test_the_users_own_mistake_keeps_its_type():
    with pytest.raises(nw.InvalidArgumentError), nw.quiet():
        raise nw.InvalidArgumentError("wrong")


def test_what_another_thread_writes_is_only_delayed(capfd):
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and os.write(1, b"INFO:root:progress\n"))
    thread.start()
    with nw.quiet():
        os.write(2, b"INFO: noise\n")
        go.set()
        thread.join()
    assert capfd.readouterr() == ("INFO:root:progress\n", "")
