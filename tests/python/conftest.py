import os
import signal

import pytest

# Every graph that a test compiles is verified after each pass.
os.environ.setdefault("SCULLER_VERIFY_IR", "1")

# A shell's background job starts with Ctrl-C ignored, which would hang the tests of it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs words in a fresh folder. Gives the output, or with `fails`, a class, the error too."""
    from sculler import cli  # after the environment is set

    monkeypatch.chdir(tmp_path)

    def call(*words, fails=None):
        status = cli.main([str(word) for word in words])
        out, error = capsys.readouterr()
        assert status == (1 if fails else 0), out + error
        assert not fails or error.startswith(f"sculler {words[0]}: {fails} error: "), error
        return out + error if fails else out

    return call
