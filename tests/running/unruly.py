"""Backends that misbehave on Softmax in one way each, and are right on Reshape. The tests install them as plug-ins."""

import ctypes
import os
import signal
import time
from pathlib import Path

import nnworkloads as nw


class Sound(nw.Backend):
    def declines(self, layer):
        takes = layer.operator in ("Softmax", "Reshape") and layer.inputs[0].info.dtype == "float32"
        return [] if takes else ["<b>not mine</b>\x1b"]

    def compile(self, graph, options):
        run = nw.get_backend("CpuRef.numpy").compile(graph, options)
        return run if graph.layers[0].operator == "Reshape" else lambda *inputs: self.spoil(run(*inputs))

    def spoil(self, outputs):
        return outputs


class Tail(Sound):
    """Leaves out what follows the last whole vector of four."""

    def spoil(self, outputs):
        if (size := outputs[0].size) > 4:
            outputs[0].reshape(-1)[size - size % 4 :] = 7
        return outputs


class Segfault(Sound):
    def spoil(self, outputs):
        print("about to read address 0", flush=True)
        ctypes.string_at(0)


class Exit(Sound):
    def spoil(self, outputs):
        os._exit(0)


class Hang(Sound):
    def spoil(self, outputs):
        Path("hanging.pid").write_text(str(os.getpid()))
        time.sleep(600)


class Idle(Sound):
    def declines(self, layer):
        return ["nothing suits it"]


class Stillborn(Sound):
    def start(self):
        os.abort()


class Unplugged(Sound):
    """Once, takes down the xdist worker that it runs under, as if that board had lost its power."""

    def spoil(self, outputs):
        if not (mark := Path(__file__).with_name("unplugged")).exists():
            mark.touch()
            server = Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()
            os.kill(int(server[1]), signal.SIGKILL)
            os._exit(0)
        return outputs
