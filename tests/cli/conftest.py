import io
import sys

import pytest

from hf_semisup.cli.main import main


@pytest.fixture
def translated(trained, monkeypatch, capsysbinary):
    def call(text, *options, model=trained / "forward"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        main(["translate", str(model), *map(str, options)])
        return capsysbinary.readouterr().out.decode().split("\n")[:-1]

    return call
