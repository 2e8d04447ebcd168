"""The first import: the adapter's cache, the settings, and falling back to standard ops."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import keras
import pytest

import ln_layers
from ln_layers import __main__ as command
from ln_layers import _private
from ln_layers._backends.tensorflow.loading import kernels, ops_adapter
from ln_layers._native import compiler, libraries
from tests.install import scenarios
from tests.install.processes import Process, run

ANNOUNCEMENT = "ln-layers: compiling its adapter"
pytestmark = pytest.mark.skipif(kernels.ops is None, reason="needs the native kernels")


class Machine:
    """An empty cache, and a compiler that copies the adapter that is already built."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.entry = self.cache / compiler.file_name(ops_adapter())
        self.compiler()
        # Without the package's own folder, which may bundle an adapter.
        self.lib = folder / "ln_layers" / "_native" / "lib"
        ignore = shutil.ignore_patterns("lib", "__pycache__")
        shutil.copytree(Path(ln_layers.__file__).parent, folder / "ln_layers", ignore=ignore)
        self.lib.mkdir()
        shutil.copy(libraries.library_folder() / libraries.CPU_LIBRARY, self.lib)
        (self.lib / "src").symlink_to(compiler._source_root())

    def compiler(self, action=None, before=""):
        action = action or f'cp "{kernels.adapter_path}" "$2"'
        (self.folder / "calls").write_text("")
        script = self.folder / "compiler"
        script.write_text(
            f'#!/bin/sh\ncd "{self.folder}"\nsource=$(cat)\n'
            'while [ "$1" != -o ]; do shift; done\n'
            'if [ -z "$source" ]; then : > "$2"; exit; fi\n'  # An empty library to link against.
            f"echo >> calls\n{before}\n{action}\n"
        )
        script.chmod(0o755)

    @property
    def compilations(self):
        return len((self.folder / "calls").read_text())

    def start(self, scenario=scenarios.use, *arguments, **environment):
        usual = {"LN_LAYERS_CACHE": self.cache, "LN_LAYERS_XLA": "off"}
        environment = {**usual, "CXX": self.folder / "compiler", **environment}
        return Process(scenario, *arguments, path=[self.folder], **environment)

    def run(self, *arguments, **environment):
        return self.start(*arguments, **environment).finish()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(scope="module")
def foreign_library(tmp_path_factory):
    """One that wants a symbol that TensorFlow lacks, like an adapter for another version."""
    path = tmp_path_factory.mktemp("foreign") / "foreign.so"
    source = "extern int in_another_tensorflow; int* use = &in_another_tensorflow;"
    flags = ["-shared", "-fPIC", "-x", "c++", "-", "-o", path]
    subprocess.run([*compiler._compiler(), *flags], input=source, text=True, check=True)
    return path


def assert_native(outcome):
    info = outcome.ok()
    assert (info["native"], info["ran"], outcome.warnings) == (True, True, [])


def assert_fell_back(outcome, cause, cure):
    info = outcome.ok()
    assert (info["native"], info["ran"]) == (False, False)
    (warning,) = outcome.warnings
    assert cause in warning
    assert cure in warning
    assert info["native_problem"] in warning


def test_the_adapter_is_compiled_once_with_a_line_that_says_so(machine):
    first, second = machine.run(), machine.run(CXX="absent")
    assert_native(first)
    assert_native(second)
    assert (first.output.count(ANNOUNCEMENT), second.output.count(ANNOUNCEMENT)) == (1, 0)
    assert machine.compilations == 1
    assert second.value["adapter"] == str(machine.entry)


def test_concurrent_imports_compile_once(machine):
    machine.compiler(before="sleep 2")
    outcomes = [process.finish() for process in [machine.start() for _ in range(3)]]
    for outcome in outcomes:
        assert_native(outcome)
    assert machine.compilations == sum(o.output.count(ANNOUNCEMENT) for o in outcomes) == 1


def test_an_interrupted_build_leaves_nothing_in_the_way(machine):
    machine.compiler(f'head -c 5000 "{kernels.adapter_path}" > "$2"; touch halfway; sleep 600')
    process = machine.start()
    for _ in range(3000):
        if (machine.folder / "halfway").exists():
            break
        time.sleep(0.05)
    process.kill()
    assert list(machine.cache.glob("*.tmp*/*.so"))
    machine.compiler()
    assert_native(machine.run())
    assert {path.suffix for path in machine.cache.iterdir()} == {".so", ".lock"}


@pytest.mark.parametrize("damage", ["truncated", "overwritten", "foreign", "foreign in the wheel"])
def test_a_damaged_adapter_is_rebuilt(machine, damage, foreign_library):
    machine.cache.mkdir()
    good = kernels.adapter_path.read_bytes()
    if damage == "truncated":
        machine.entry.write_bytes(good[: len(good) // 3])
    elif damage == "overwritten":
        machine.entry.write_bytes(good[:8192] + bytes(16384) + good[24576:])
    elif damage == "foreign":
        compiler._seal(shutil.copy(foreign_library, machine.entry))
    else:
        shutil.copy(foreign_library, machine.lib / machine.entry.name)
    outcome = machine.run()
    assert_native(outcome)
    assert (machine.compilations, outcome.value["adapter"]) == (1, str(machine.entry))
    assert "undefined symbol" not in outcome.output


def test_an_adapter_that_never_loads_shows_no_undefined_symbol(machine, foreign_library):
    machine.compiler(f'cp "{foreign_library}" "$2"')
    warned, raised = machine.run(), machine.run(LN_LAYERS_KERNELS="require")
    assert_fell_back(warned, "does not load into this TensorFlow", "Set CXX")
    assert "does not load into this TensorFlow" in raised.error
    shown = warned.output + warned.warnings[0] + raised.output + raised.error
    assert "undefined symbol" not in shown
    assert "undefined symbol" in machine.entry.with_suffix(".log").read_text()


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"CXX": "", "PATH": ""}, "no C++ compiler was found"),
        ({"CXX": "absent++ -O2"}, "CXX is 'absent++ -O2', which was not found"),
    ],
)
def test_no_compiler(machine, environment, cause):
    assert_fell_back(machine.run(LN_LAYERS_XLA="auto", **environment), cause, "Install g++")


def test_a_compiler_that_fails(machine):
    machine.compiler("echo 'a.h:1: error: too old' >&2; exit 1")
    log = machine.entry.with_suffix(".log")
    assert_fell_back(machine.run(), f"its messages are in {log}", "set CXX")
    assert "too old" in log.read_text()


def test_unwritable_cache(machine):
    cache = machine.folder / "calls" / "cache"  # Under a file, which stops even root.
    outcome = machine.run(LN_LAYERS_CACHE=cache, LN_LAYERS_XLA="auto")
    assert_fell_back(outcome, f"the cache {cache} cannot be written", "Set LN_LAYERS_CACHE")


def test_unsupported_platform(machine):
    assert_fell_back(machine.run(scenarios.use, "darwin"), "this is darwin", "KERNELS=off")


def test_missing_kernel_library(machine):
    (machine.lib / libraries.CPU_LIBRARY).unlink()
    assert_fell_back(machine.run(), "libln_layers_cpu.so is missing", "reinstall")


def test_kernel_library_that_does_not_load(machine):
    (machine.lib / libraries.CPU_LIBRARY).write_text("not a library")
    assert_fell_back(machine.run(), "libln_layers_cpu.so does not load here", "reinstall")


def test_require_raises_with_the_cause_and_the_cure(machine):
    error = machine.run(LN_LAYERS_KERNELS="require", CXX="absent").error.splitlines()[-1]
    assert error.startswith("RuntimeError: LN_LAYERS_KERNELS is 'require'")
    assert "CXX is 'absent', which was not found. Install g++" in error


def test_off_is_silent_and_compiles_nothing(machine):
    outcome = machine.run(LN_LAYERS_KERNELS="off", LN_LAYERS_XLA="auto")
    assert (outcome.ok()["native"], outcome.value["ran"], outcome.warnings) == (False, False, [])
    assert not machine.cache.exists()


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("KERNELS", "auto, require, off"),
        ("XLA", "auto, off"),
        ("RECURRENCE", "auto, resident, stepwise"),
        ("ISA", ""),
    ],
)
def test_a_bad_setting_is_an_error(machine, name, choices):
    error = machine.run(**{f"LN_LAYERS_{name}": "fast"}).error.splitlines()[-1]
    assert error.startswith(f"ValueError: LN_LAYERS_{name} must be one of {choices}")
    assert error.endswith("got 'fast'")


def test_import_initialises_no_device_and_does_not_import_sonnet():
    xla = "off" if kernels.xla_obstacle else "auto"
    modules, devices = run(scenarios.import_only, LN_LAYERS_XLA=xla).ok()
    assert devices == 2
    assert "sonnet" not in modules


def assert_trained_without_xla(outcome, problem):
    info, losses, jit_compile = outcome.ok()
    assert (info["native"], info["xla"], jit_compile) == (True, False, False)
    assert problem in info["xla_problem"]
    assert losses[-1] < losses[0]


def test_fit_with_the_xla_library_turned_off(machine):
    outcome = machine.run(scenarios.fit_with_xla, False, LN_LAYERS_KERNELS="require")
    assert_trained_without_xla(outcome, "LN_LAYERS_XLA is 'off'")
    assert outcome.warnings == []


@pytest.mark.skipif(kernels.xla_obstacle is not None, reason="needs the XLA library")
@pytest.mark.parametrize("stage", ["compile", "load"])
def test_fit_when_the_xla_library_fails(machine, foreign_library, stage):
    failures = {
        "compile": "echo 'a.h:1: error: no' >&2; exit 1",
        "load": f'cp "{foreign_library}" "$2"; exit',
    }
    machine.compiler(before=f"case $source in *xla*) {failures[stage]};; esac")
    assert_native(machine.run(LN_LAYERS_XLA="auto"))
    first_time = machine.compilations
    outcome = machine.run(scenarios.fit_with_xla, False, LN_LAYERS_XLA="auto")
    assert_trained_without_xla(outcome, "did not compile or load")
    (warning,) = outcome.warnings
    assert "delete it to retry" in warning
    assert machine.compilations == first_time  # The second import did not try again.


@pytest.mark.skipif(kernels.xla_obstacle is not None, reason="needs the XLA library")
def test_fit_when_the_xla_library_is_loaded_too_late():
    outcome = run(scenarios.fit_with_xla, True, LN_LAYERS_KERNELS="require")
    assert_trained_without_xla(outcome, "Import ln_layers before anything is compiled with XLA")
    (warning,) = outcome.warnings
    assert "Import ln_layers before" in warning


def test_a_keras_backend_that_we_lack_is_reported(monkeypatch, capsys):
    model = keras.Sequential([keras.Input([3]), keras.layers.LayerNormalization()])
    monkeypatch.setattr(keras.backend, "backend", lambda: "openvino")
    message = r"backend is 'openvino'\. Set KERAS_BACKEND"
    for attempt in (
        ln_layers.FusedLayerNorm,
        lambda: ln_layers.LayerNormGRUCell(2),
        lambda: ln_layers.LayerNormLSTM(2),
        lambda: ln_layers.convert(model),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()
    monkeypatch.setattr(sys, "argv", ["ln_layers"])
    assert command.main() == 1
    assert "backend is 'openvino'. Set KERAS_BACKEND" in capsys.readouterr().out


def test_every_private_name_is_there_and_its_loss_is_explained(monkeypatch):
    assert all(_private.require(name) is not None for name in _private._NAMES)
    monkeypatch.setattr(_private, "_found", {})
    monkeypatch.setitem(_private._NAMES, "could_possibly_record", ("moved.away", "memory is lost"))
    with pytest.warns(
        RuntimeWarning, match=r"moved\.away\.could_possibly_record, so memory is lost"
    ):
        assert ln_layers.LayerNormGRU(2)(scenarios.X).shape == (4, 2)
