"""Runs a command in a Debian 13 sysroot that has Arm NN 23.08, with this checkout installed live.

    tools/board COMMAND...        an emulated Cortex-A76 board: Arm NN's and XNNPACK's NEON kernels
    tools/armnn-host COMMAND...   x86-64 at native speed: Arm NN's reference backend and its validator

COMMAND is `setup`, `python ...`, `pytest ...`, `nnworkloads ...`, `launch PROGRAM ...` for a program compiled for the
sysroot, or any host command, which then finds those first on its PATH. The sysroot is made on first use, under
$NNWORKLOADS_CACHE (default: $XDG_CACHE_HOME/nnworkloads). It needs mmdebstrap, and the board qemu-user-static.

Only the standard library is imported, so that this runs before any environment exists.
"""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
CACHE = Path(
    os.environ.get("NNWORKLOADS_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nnworkloads"
).absolute()

RECIPE = 1  # Raise this when the steps below change, so that cached folders are made again.
SUITE, PYTHON, GLIBC_MINOR = "trixie", "3.13", 41

# LiteRT picks its kernels from /proc/cpuinfo, and crashes on the host's.
CORTEX_A76 = """processor\t: {index}
BogoMIPS\t: 108.00
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1

"""


@dataclass(frozen=True)
class Sysroot:
    """Debian packages unpacked in a folder, and a Python environment on top of them."""

    name: str
    architecture: str
    machine: str
    packages: tuple[str, ...]
    emulator: str | None = None

    @property
    def root(self) -> Path:
        return _cached(f"{self.name}-root", self.packages, SUITE)

    @property
    def environment(self) -> Path:
        # The tables before [tool.*] hold all that an editable install copies: dependencies and entry points.
        metadata = (CHECKOUT / "pyproject.toml").read_text(encoding="utf-8").partition("\n[tool.")[0]
        return _cached(f"{self.name}-env", self.root, CHECKOUT, metadata)

    @property
    def libraries(self) -> Path:
        return self.root / "usr/lib" / f"{self.machine}-linux-gnu"

    def obstacle(self) -> str | None:
        """Says why this machine cannot make or run the sysroot, if it cannot."""
        if not self.emulator and platform.machine() != self.machine:
            return f"it needs an {self.machine} processor"
        for program, package in (("mmdebstrap", "mmdebstrap"), (self.emulator, "qemu-user-static")):
            if program and not shutil.which(program):
                return f"{program} is missing (apt-get install {package})"
        return None

    def is_unpacked(self) -> bool:
        return _marker(self.root).exists()

    def unpack(self) -> Path:
        """Returns the folder of Debian's files, which is made if need be."""
        return _made(self.root, self._unpack)

    def programs(self) -> Path:
        """Returns the folder of `python`, `pytest`, `nnworkloads` and `launch`, which is made if need be."""
        self.unpack()
        return _made(self.environment, self._install) / "bin"

    def launcher(self, program_name: str | None = None) -> list[str]:
        """The words that go before a program of this sysroot to start it, optionally under another argv[0]."""
        if self.emulator:
            words, rename = [self.emulator, "-cpu", "cortex-a76", "-L", str(self.root)], "-0"
        else:
            loader = next(self.libraries.glob("ld-linux-*"))
            words, rename = [str(loader), "--library-path", str(self.libraries)], "--argv0"
        return [*words, rename, program_name] if program_name else words

    def _unpack(self, root: Path) -> None:
        # Nothing is configured, so no chroot, binfmt handler or privilege is needed.
        options = ["--variant=extract", "--mode=chrootless", "--skip=check/qemu,check/chrootless", "--quiet"]
        packages = ",".join(("python3", "python3-pyarmnn", *self.packages))
        _run("mmdebstrap", *options, f"--arch={self.architecture}", f"--include={packages}", SUITE, root)
        for name in ("dev", "tmp", "var"):  # The emulator would show these in place of the host's.
            shutil.rmtree(root / name, ignore_errors=True)
        (root / "lib").symlink_to("usr/lib")
        if self.emulator:
            (root / "proc").mkdir(exist_ok=True)
            cores = (CORTEX_A76.format(index=index) for index in range(os.cpu_count() or 1))
            (root / "proc/cpuinfo").write_text("".join(cores))

    def _install(self, environment: Path) -> None:
        # Each takes 250 MB, so drop this checkout's earlier ones, and those of checkouts that are gone.
        for link in CACHE.glob(f"{self.name}-env-*/checkout"):
            if not link.exists() or link.resolve() == CHECKOUT:
                shutil.rmtree(link.parent, ignore_errors=True)
        environment.mkdir()
        (environment / "checkout").symlink_to(CHECKOUT)

        site = environment / f"lib/python{PYTHON}/site-packages"
        tags = [f"manylinux_2_{minor}" for minor in range(GLIBC_MINOR, 16, -1)] + ["manylinux2014"]
        wheels = [
            f"--python-version={PYTHON}",
            "--only-binary=:all:",
            *(f"--platform={t}_{self.machine}" for t in tags),
        ]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
        _run(*pip, *wheels, f"--target={site}", "--editable", f"{CHECKOUT}[test]")

        # Python takes sys.executable and its environment from argv[0]. Naming the script there lets a child process
        # start sys.executable, which the kernel could not do with the sysroot's own binary.
        (environment / "pyvenv.cfg").write_text(f"home = {self.root}/usr/bin\ninclude-system-site-packages = true\n")
        python = environment / "bin/python"
        scripts = {
            "python": [*self.launcher(str(python)), f"{self.root}/usr/bin/python{PYTHON}"],
            "python3": [str(python)],
            "launch": self.launcher(),
            **{name: [str(python), f"{site}/bin/{name}"] for name in ("nnworkloads", "pytest")},
        }
        python.parent.mkdir()
        setting = shlex.quote(f"NNWORKLOADS_ARMNN_BACKENDS_PATH={self.libraries}/armnn33")
        for name, words in scripts.items():
            script = python.with_name(name)
            # Under emulation, compiling the modules again would take most of every start.
            script.write_text(
                f'#!/bin/sh\nunset PYTHONDONTWRITEBYTECODE\nexport {setting}\nexec {shlex.join(words)} "$@"\n'
            )
            script.chmod(0o755)
        # This proves the installation, and caches the bytecode that every later start needs.
        _run(python, "-c", "import ai_edge_litert.interpreter, attrs, click, numpy, pyarmnn, pytest, tflite")


BOARD = Sysroot("board", "arm64", "aarch64", ("armnn-latest-cpu-gpu-ref",), emulator="qemu-aarch64-static")
ARMNN_HOST = Sysroot("armnn-host", "amd64", "x86_64", ("armnn-latest-ref", "libarmnn-dev"))


def _cached(name: str, *recipe: object) -> Path:
    """A folder named after what goes into it, so that a changed recipe never meets a stale result."""
    return CACHE / f"{name}-{hashlib.sha256(repr((RECIPE, *recipe)).encode()).hexdigest()[:12]}"


def _marker(folder: Path) -> Path:
    return folder / ".complete"


def _made(folder: Path, make: Callable[[Path], None]) -> Path:
    """Makes the folder once, however many processes ask, and starts again after an interrupted attempt."""
    if not _marker(folder).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _marker(folder).exists():
                print(f"Making {folder}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                make(folder)
                _marker(folder).touch()
    return folder


def _run(*command: object) -> None:
    # Standard output belongs to the user's command, which may print JSON.
    subprocess.run([str(word) for word in command], check=True, stdin=subprocess.DEVNULL, stdout=sys.__stderr__)


def main(name: str, *command: str) -> None:
    sysroot = {known.name: known for known in (BOARD, ARMNN_HOST)}[name]
    if not command or command[0] in ("-h", "--help"):
        print(__doc__)
    elif obstacle := sysroot.obstacle():
        sys.exit(f"tools/{name} cannot run here: {obstacle}")
    elif command == ("setup",):
        sysroot.programs()
        print(sysroot.root)
    else:
        os.environ["PATH"] = f"{sysroot.programs()}{os.pathsep}{os.environ['PATH']}"
        os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
