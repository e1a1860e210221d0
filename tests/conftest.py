"""What the tests need from outside the checkout. Each fixture skips, with the reason, where its thing is absent."""

import importlib.util
import os
import platform
import shutil
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

settings.load_profile("ci")  # Seeded and untimed. `--hypothesis-profile=default` explores further.

CHECKOUT = Path(__file__).resolve().parents[1]
SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")

# A test with one of these markers runs only where pyarmnn is, and a test with both runs in both places.
PLATFORMS = {"board", "armnn"}
THIS_PLATFORM = importlib.util.find_spec("pyarmnn") and ("board" if platform.machine() == "aarch64" else "armnn")


def pytest_configure():
    """Gives this process and its children a Vulkan device, in software, before any test starts the backend."""
    if SWIFTSHADER.exists():
        os.environ["VK_DRIVER_FILES"] = str(SWIFTSHADER)


def pytest_ignore_collect(collection_path, config):
    """Spares the emulator from importing modules in which `-m board` would select nothing."""
    marker = config.option.markexpr
    if marker in PLATFORMS and collection_path.match("test_*.py"):
        return f"mark.{marker}" not in collection_path.read_text(encoding="utf-8") or None
    return None


def pytest_collection_modifyitems(config, items):
    def runs_here(item):
        wanted = PLATFORMS & {marker.name for marker in item.iter_markers()}
        return not wanted or THIS_PLATFORM in wanted

    config.hook.pytest_deselected(items=[item for item in items if not runs_here(item)])
    items[:] = filter(runs_here, items)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


def forbid_skip(report):
    """CI installs everything, so a skip there means that something went untested."""
    if os.environ.get("NNWORKLOADS_REQUIRE_ALL") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"NNWORKLOADS_REQUIRE_ALL=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def models():
    """The folder of published models."""
    folder = CHECKOUT.parent / "shared" / "models"
    if not folder.is_dir():
        pytest.skip("the published models are not in ../shared/models")
    return folder


@pytest.fixture(scope="session")
def minilm():
    """The paths of all-MiniLM-L6-v2, under "model" and "model_quantized"."""
    import huggingface_hub

    try:
        return {
            name: Path(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))
            for name in ("model", "model_quantized")
        }
    except OSError as error:
        pytest.skip(f"all-MiniLM-L6-v2 cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def gpu():
    """A Vulkan device."""
    if not SWIFTSHADER.exists():
        pytest.skip("SwiftShader is missing (apt-get install chromium-common libvulkan1)")
    return SWIFTSHADER


@dataclass(frozen=True)
class Remote:
    """Runs a sysroot's `python`, `pytest`, `nnworkloads` or `launch`: `board("python", "-V").stdout`."""

    programs: Path

    @property
    def python(self):
        return self.programs / "python"

    def __call__(self, program, *arguments, **options):
        command = [self.programs / program, *map(str, arguments)]
        return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 600, **options})


def unpacked(name):
    """The sysroot, if its user has asked for it: the tests do not fetch Debian packages unasked."""
    sysroot = getattr(pytest.importorskip("tools.sysroot", reason="sysroots need Linux"), name)
    if obstacle := sysroot.obstacle():
        pytest.skip(f"tools/{sysroot.name} cannot run here: {obstacle}")
    if not sysroot.is_unpacked():
        pytest.skip(f"run `tools/{sysroot.name} setup` first")
    return sysroot


@pytest.fixture(scope="session")
def board():
    """The emulated Arm board."""
    return Remote(unpacked("BOARD").programs())


@pytest.fixture(scope="session")
def armnn_host():
    """The x86-64 sysroot that has Arm NN."""
    return Remote(unpacked("ARMNN_HOST").programs())


@pytest.fixture(scope="session")
def oracle(tmp_path_factory):
    """Arm NN's own validator."""
    unpacked("ARMNN_HOST")
    if not (shutil.which("cmake") and shutil.which("c++")):
        pytest.skip("the oracle needs CMake and a C++ compiler")
    from tools.oracle.process import Oracle, build

    with closing(Oracle(build(tmp_path_factory.mktemp("oracle")))) as running:
        yield running
