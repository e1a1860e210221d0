"""Runs the command line in this process."""

import json
from pathlib import Path

from click.testing import CliRunner

import nnworkloads as nw
from nnworkloads.cli import main


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def saved(content, name="modèle 1.BIN"):
    Path(name).write_bytes(nw.to_tflite(content) if isinstance(content, nw.Graph) else content)
    return name


def identity(info):
    builder = nw.GraphBuilder()
    reshape = nw.ReshapeQueueDescriptor(target_shape=info.shape)
    return builder.build({"y": builder.add(reshape, builder.input("x", info))})
