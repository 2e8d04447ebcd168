"""Pythons to install a wheel into: Windows' under Wine, Arm's under QEMU, and this system's."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("LN_PLATFORMS_FOLDER") or ROOT / "build/platforms").absolute()
PYTHON = "3.11"  # Later ones ask WMI about the machine, which fails under Wine 8.


class System:
    name: str
    wheel_tag: str  # a pattern for the end of its wheel's name

    def __init__(self):
        self.folder = FOLDER / self.name
        self.prefix = self.folder / "python"

    def create(self):
        if not (done := self.folder / "created").exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self._create()
            done.touch()

    def run(self, *arguments, cwd=None, label="", **variables):
        """Runs Python, prints its lines after `label`, and returns its exit status."""
        command, own = self._python()
        own |= {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
        own["PYTHONDONTWRITEBYTECODE"] = ""  # Without its cache, an import takes minutes in QEMU.
        with subprocess.Popen(
            [*command, *arguments],
            cwd=cwd,
            env=os.environ | own | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # Under Wine, Python cannot start with a file there.
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            for line in process.stdout:
                print(label + line, end="", flush=True)
        return process.returncode

    def install(self, *requirements):
        raise NotImplementedError

    def _create(self):
        raise NotImplementedError

    def _python(self):
        """The command, and the variables that it needs."""
        raise NotImplementedError


class Here(System):
    name = "here"
    wheel_tag = {"win32": "win", "darwin": "macosx"}.get(sys.platform, "manylinux")
    wheel_tag += f"*_{platform.machine().lower()}"

    def install(self, *requirements):
        python = self._python()[0]
        # pip would keep an earlier build of the same version.
        subprocess.run([*python, "-m", "pip", "uninstall", "-qqy", "ln-layers"], check=True)
        subprocess.run([*python, "-m", "pip", "install", "--quiet", *requirements], check=True)

    def _create(self):
        subprocess.run([sys.executable, "-m", "venv", self.prefix], check=True)

    def _python(self):
        return [self.prefix / ("Scripts/python.exe" if os.name == "nt" else "bin/python")], {}


class Emulated(System):
    """A Python from conda-forge, on an x86-64 Linux machine."""

    platform: str  # as scripts/build_wheels.py names it
    conda_platform: str
    uv_platform: str
    site_packages: str
    library: str
    instruction_set: str  # the one that most of its users have
    sample: int  # the cases of each kernel test that take a few seconds in all
    needs: tuple[tuple[str, str], ...]  # each Debian package, and a program or file from it

    def missing(self):
        return [package for package, file in self.needs if not shutil.which(file, os.F_OK)]

    def install(self, *requirements):
        """With uv, since pip chooses dependencies for the machine that it runs on."""
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary=:all:"]
        command += ["--python-version", PYTHON, "--python-platform", self.uv_platform]
        command += ["--target", self.prefix / self.site_packages, "--reinstall-package=ln-layers"]
        if platform.python_version().startswith(f"{PYTHON}."):
            command.append("--compile-bytecode")  # Far faster here than in an emulator.
        subprocess.run([*command, *requirements], check=True)

    def _create(self):
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", self.prefix]
        command += ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(
            [*command, "--platform", self.conda_platform, f"python={PYTHON}"], check=True
        )


class Windows(Emulated):
    name, platform, wheel_tag = "windows", "windows-x86_64", "win_amd64"
    conda_platform, uv_platform = "win-64", "x86_64-pc-windows-msvc"
    site_packages, library, instruction_set = "Lib/site-packages", "libln_layers_cpu.dll", "avx2"
    sample = 5
    WINE = shutil.which("wine") or shutil.which("wine64") or "/usr/lib/wine/wine64"
    needs = (("wine64", WINE),)

    def _create(self):
        super()._create()
        # micromamba puts pip where Linux would, and to Windows `lib` and `Lib` are one name.
        shutil.rmtree(self.prefix / "lib", ignore_errors=True)
        # This also makes Wine's own folder. Wine 8 would claim to be Windows 7.
        subprocess.run(
            [self.WINE, "winecfg", "-v", "win10"],
            env=os.environ | self._python()[1],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )

    def _python(self):
        # Wine's C and C++ runtimes lack functions that NumPy and the frameworks call.
        runtimes = ",".join(["ucrtbase", *(path.stem for path in self.prefix.glob("*140*.dll"))])
        return [self.WINE, self.prefix / "python.exe"], {
            "WINEPREFIX": str(self.folder / "wine"),
            "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
            # With no debugger, a crash ends the process. The others would add menus, or download.
            "WINEDLLOVERRIDES": f"{runtimes}=n,b;winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d",
            "WINEPATH": str(self.prefix / "Library/bin"),
            "KMP_AFFINITY": "disabled",  # Intel's OpenMP needs this under Wine.
        }


class Arm(Emulated):
    name, platform, wheel_tag = "arm", "linux-aarch64", "manylinux*_aarch64"
    conda_platform, uv_platform = "linux-aarch64", "aarch64-manylinux_2_36"
    site_packages = f"lib/python{PYTHON}/site-packages"
    library, instruction_set = "libln_layers_cpu.so", "neon"
    sample = 1
    LIBC = "/usr/aarch64-linux-gnu/lib"
    needs = ("qemu-user", "qemu-aarch64"), ("libc6-arm64-cross", f"{LIBC}/libc.so.6")
    # Graviton 2's core, which has the dot product. QEMU's default adds SVE, which it runs slowly.
    CPU, MIDR = "neoverse-n1", "0x00000000414fd0c1"
    CPUINFO = (
        "Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm "
        "asimddp\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\n"
        "CPU part\t: 0xd0c\nCPU revision\t: 1\n"
    )

    def _create(self):
        super()._create()
        # QEMU looks for each file in `root` first. The host's describe x86, and PyTorch crashes.
        root, cores = self.folder / "root", range(os.cpu_count())
        files = {"proc/cpuinfo": "".join(f"processor\t: {i}\n{self.CPUINFO}\n" for i in cores)}
        for i in cores:
            files[f"sys/devices/system/cpu/cpu{i}/regs/identification/midr_el1"] = f"{self.MIDR}\n"
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "lib").symlink_to(self.LIBC)

    def _python(self):
        command = ["qemu-aarch64", "-L", self.folder / "root", self.prefix / "bin/python"]
        return command, {"QEMU_CPU": os.environ.get("QEMU_CPU", self.CPU)}


SYSTEMS = {system.name: system for system in (Windows(), Arm(), Here())}
