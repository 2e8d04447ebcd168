"""A new process: the settings, the XLA adapter's cache, and falling back to standard ops."""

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
from ln_layers._backends.tensorflow import adapters
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._native import compiler, libraries
from tests.install import scenarios
from tests.install.processes import Process, run

ANNOUNCEMENT = "ln-layers: compiling its XLA adapter"
pytestmark = pytest.mark.skipif(kernels.ops is None, reason="needs the native kernels")
needs_xla = pytest.mark.skipif(kernels.xla_obstacle is not None, reason="needs the XLA adapter")


class Machine:
    """An empty cache, and a compiler that copies the XLA adapter that is already built."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "ln-layers"
        self.compiler()
        # Without the package's own folder, which may bundle an adapter.
        self.lib = folder / "ln_layers" / "_native" / "lib"
        ignore = shutil.ignore_patterns("lib", "__pycache__")
        shutil.copytree(Path(ln_layers.__file__).parent, folder / "ln_layers", ignore=ignore)
        self.lib.mkdir()
        for name in "cpu", "tensorflow":
            shutil.copy(libraries.library_file(name), self.lib)
        (self.lib / "src").symlink_to(compiler._source_root())

    def compiler(self, action=None, before=""):
        action = action or f'cp "{adapters.xla.path}" "$2"'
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
    def entry(self):
        return self.cache / compiler.file_name(adapters.xla.describe())

    @property
    def compilations(self):
        return len((self.folder / "calls").read_text())

    def start(self, scenario=scenarios.compile_a_traced_function, *arguments, **environment):
        usual = {"XDG_CACHE_HOME": self.folder, "LN_LAYERS_CACHE": ""}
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


def assert_compiled(outcome):
    assert (outcome.ok()["xla"], outcome.warnings) == (True, [])


def assert_refused(outcome, cause, cure):
    """A graph cannot change its ops."""
    error = outcome.error.rpartition("errors_impl.")[2]
    assert error.startswith("UnimplementedError"), outcome.error
    assert all(words in error for words in (cause, cure, "standard_ops()")), error


def assert_fell_back(outcome, cause, cure):
    info = outcome.ok()
    assert (info["native"], info["ran"]) == (False, False)
    (warning,) = outcome.warnings
    assert cause in warning
    assert cure in warning
    assert info["native_problem"] in warning


def test_a_cpu_needs_no_compiler(machine):
    outcome = machine.run(scenarios.use, LN_LAYERS_KERNELS="require")
    assert (outcome.ok()["ran"], outcome.value["xla_adapter"], outcome.warnings) == (True, None, [])
    assert (machine.compilations, machine.cache.exists()) == (0, False)


@needs_xla
def test_info_fills_a_cache_that_is_named_and_then_xla_needs_no_compiler(machine):
    first = machine.run(scenarios.use, LN_LAYERS_CACHE=machine.cache)
    second = machine.run(CXX="absent")
    assert_compiled(first)
    assert_compiled(second)
    assert (first.output.count(ANNOUNCEMENT), second.output.count(ANNOUNCEMENT)) == (1, 0)
    assert (machine.compilations, second.value["xla_adapter"]) == (1, str(machine.entry))


@needs_xla
def test_concurrent_processes_compile_once(machine):
    machine.compiler(before="sleep 2")
    outcomes = [process.finish() for process in [machine.start() for _ in range(2)]]
    for outcome in outcomes:
        assert_compiled(outcome)
    assert machine.compilations == sum(o.output.count(ANNOUNCEMENT) for o in outcomes) == 1


@needs_xla
def test_an_interrupted_build_leaves_nothing_in_the_way(machine):
    machine.compiler(f'head -c 5000 "{adapters.xla.path}" > "$2"; touch halfway; sleep 600')
    process = machine.start()
    for _ in range(3000):
        if (machine.folder / "halfway").exists():
            break
        time.sleep(0.05)
    process.kill()
    assert list(machine.cache.glob("*.tmp*/*.so"))
    machine.compiler()
    assert_compiled(machine.run())
    assert {path.suffix for path in machine.cache.iterdir()} == {".so", ".lock"}


@needs_xla
@pytest.mark.parametrize("damage", ["truncated", "overwritten", "foreign", "foreign in the wheel"])
@pytest.mark.sampled(2)
def test_a_damaged_adapter_is_rebuilt(machine, damage, foreign_library):
    machine.cache.mkdir()
    good = adapters.xla.path.read_bytes()
    if damage == "truncated":
        machine.entry.write_bytes(good[: len(good) // 3])
    elif damage == "overwritten":
        machine.entry.write_bytes(good[:8192] + bytes(16384) + good[24576:])
    elif damage == "foreign":
        compiler._seal(shutil.copy(foreign_library, machine.entry))
    else:
        shutil.copy(foreign_library, machine.lib / machine.entry.name)
    outcome = machine.run()
    assert_compiled(outcome)
    assert (machine.compilations, outcome.value["xla_adapter"]) == (1, str(machine.entry))
    assert "undefined symbol" not in outcome.output


@needs_xla
@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"CXX": "", "PATH": ""}, "no C++ compiler was found"),
        ({"CXX": "absent++ -O2"}, "CXX is 'absent++ -O2', which was not found"),
    ],
)
def test_no_compiler(machine, environment, cause):
    assert_refused(machine.run(**environment), cause, "Install g++")


@needs_xla
def test_unwritable_cache(machine):
    cache = machine.folder / "calls" / "cache"  # Under a file, which stops even root.
    outcome = machine.run(LN_LAYERS_CACHE=cache)
    assert_refused(outcome, f"the cache {cache} cannot be written", "Set LN_LAYERS_CACHE")


def test_xla_on_a_system_with_no_adapter(machine):
    outcome = machine.run(scenarios.use_xla_on, "darwin")
    assert_refused(outcome, "for Linux only, and this is darwin", "Run it without XLA")
    (warning,) = outcome.warnings
    assert "for Linux only" in warning
    assert machine.compilations == 0


def test_unsupported_platform(machine):
    assert_fell_back(machine.run(scenarios.use, "sunos5"), "this is sunos5", "KERNELS=off")


@pytest.mark.parametrize("name", ["cpu", "tensorflow"])
@pytest.mark.parametrize("fault", ["is missing", "does not load here"])
def test_a_library_that_is_missing_or_does_not_load(machine, name, fault):
    (path := machine.lib / libraries.library_file(name).name).unlink()
    if fault != "is missing":
        path.write_text("not a library")
    assert_fell_back(machine.run(scenarios.use), f"{path.name} {fault}", "reinstall")


def test_a_tensorflow_that_lacks_a_function(machine):
    path = machine.lib / libraries.library_file("tensorflow").name
    path.write_bytes(path.read_bytes().replace(b"TF_AllocateTemp\0", b"TF_AllocateGone\0"))
    assert_fell_back(machine.run(scenarios.use), "TF_AllocateGone was not found", "Upgrade")


def test_require_raises_with_the_cause_and_the_cure(machine):
    (machine.lib / libraries.library_file("tensorflow").name).unlink()
    error = machine.run(LN_LAYERS_KERNELS="require").error.splitlines()[-1]
    assert error.startswith("RuntimeError: LN_LAYERS_KERNELS is 'require'")
    assert "is missing" in error
    assert "reinstall" in error


def test_off_is_silent_and_compiles_nothing(machine):
    outcome = machine.run(scenarios.use, LN_LAYERS_KERNELS="off", LN_LAYERS_CACHE=machine.cache)
    assert (outcome.ok()["native"], outcome.value["ran"], outcome.warnings) == (False, False, [])
    assert not machine.cache.exists()


@pytest.mark.parametrize(("setting", "variable", "helpers"), [(1, 4, 0), (3, 1, 2), (0, 2, 1)])
def test_threads_follow_the_intra_op_setting_even_in_a_fork(setting, variable, helpers):
    outcome = run(scenarios.count_threads, setting, TF_NUM_INTRAOP_THREADS=variable)
    assert outcome.ok() == (helpers, helpers)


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
    modules, devices = run(scenarios.import_only).ok()
    assert devices == 2
    assert "sonnet" not in modules


def assert_trained_without_xla(outcome, problem):
    info, losses, jit_compile = outcome.ok()
    assert (info["native"], info["xla"], jit_compile) == (True, False, False)
    assert problem in info["xla_problem"]
    assert losses[-1] < losses[0]


def test_fit_with_the_xla_library_turned_off(machine):
    outcome = machine.run(scenarios.fit_with_xla, LN_LAYERS_KERNELS="require", LN_LAYERS_XLA="off")
    assert_trained_without_xla(outcome, "LN_LAYERS_XLA is 'off'")
    assert outcome.warnings == []


@needs_xla
@pytest.mark.parametrize("stage", ["compile", "load"])
def test_an_adapter_that_fails_is_tried_once_and_fit_goes_on(machine, foreign_library, stage):
    action, cause, logged = {
        "compile": ("echo 'a.h:1: error: too old' >&2; exit 1", "could not compile", "too old"),
        "load": (f'cp "{foreign_library}" "$2"', "does not load into this", "undefined symbol"),
    }[stage]
    machine.compiler(action)
    assert_refused(first := machine.run(), cause, "Set CXX")
    assert logged in machine.entry.with_suffix(".log").read_text()
    assert logged not in first.output + first.error
    first_time = machine.compilations
    outcome = machine.run(scenarios.fit_with_xla, LN_LAYERS_KERNELS="require")
    assert_trained_without_xla(outcome, "did not compile or load")
    (warning,) = outcome.warnings
    assert "delete it to retry" in warning
    assert machine.compilations == first_time


@needs_xla
def test_fit_keeps_xla_even_if_xla_ran_before_the_import():
    outcome = run(scenarios.fit_with_xla, True, LN_LAYERS_KERNELS="require")
    info, losses, jit_compile = outcome.ok()
    assert (info["xla"], jit_compile, outcome.warnings) == (True, True, [])
    assert losses[-1] < losses[0]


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
