"""Python for Windows under Wine and for 64-bit Arm under QEMU, on an x86-64 Linux machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("LN_PLATFORMS_FOLDER") or ROOT / "build/platforms").absolute()
PYTHON = "3.11"  # Later ones ask WMI about the machine, which hangs Wine 8.


class System:
    """A Python from conda-forge, in a folder of its own."""

    name: str
    conda_platform: str
    uv_platform: str
    site_packages: str
    needs: dict[str, str]  # a program or file from each Debian package

    def __init__(self):
        self.folder = FOLDER / self.name
        self.prefix = self.folder / "python"

    def missing(self):
        return [name for name, file in self.needs.items() if not shutil.which(file, os.F_OK)]

    def create(self):
        done = self.folder / "created"
        if not done.exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self._create()
            done.touch()

    def _create(self):
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", self.prefix]
        command += ["--override-channels", "--channel", "conda-forge"]
        command += ["--platform", self.conda_platform, f"python={PYTHON}"]
        # It would put Windows' pip where Linux keeps packages.
        variables = {"MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false"}
        subprocess.run(command, env=os.environ | variables, check=True)

    def install(self, *arguments):
        """With uv, since pip chooses dependencies for the machine that it runs on."""
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary=:all:"]
        command += ["--python-version", PYTHON, "--python-platform", self.uv_platform]
        command += ["--target", self.prefix / self.site_packages]
        subprocess.run([*command, *arguments], check=True)

    def run(self, *arguments, cwd=None, output=None, **variables):
        """Runs Python, copies what it prints to `output`, and returns its exit status."""
        command, own = self._python()
        output = output or sys.stdout
        with subprocess.Popen(
            [*command, *arguments],
            cwd=cwd,
            env=os.environ | {"PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"} | own | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # Under Wine, Python cannot start with a file there.
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            for line in process.stdout:
                print(line, end="", file=output, flush=True)
        return process.returncode

    def _python(self):
        """The command, and the variables that it needs."""
        raise NotImplementedError


class Windows(System):
    name, conda_platform, uv_platform = "windows", "win-64", "x86_64-pc-windows-msvc"
    site_packages = "Lib/site-packages"
    WINE = shutil.which("wine") or shutil.which("wine64") or "/usr/lib/wine/wine64"
    needs = {"wine64": WINE}  # noqa: RUF012

    def _create(self):
        super()._create()
        # The first command also makes the Wine prefix. Wine 8 would claim to be Windows 7.
        self._wine("winecfg", "-v", "win10")

    def _wine(self, *arguments):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(
            [self.WINE, *arguments], env=os.environ | self._python()[1], check=True, **quiet
        )

    def _python(self):
        # Wine's C and C++ runtimes lack functions that NumPy and the frameworks call.
        runtimes = [path.stem for path in self.prefix.glob("*140*.dll")]
        overrides = f"{','.join(['ucrtbase', *runtimes])}=n,b"
        return [self.WINE, self.prefix / "python.exe"], {
            "WINEPREFIX": str(self.folder / "wine"),
            "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
            # With no debugger a crash ends the process. The rest would ask for downloads.
            "WINEDLLOVERRIDES": f"{overrides};winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d",
            "WINEPATH": str(self.prefix / "Library/bin"),
            "KMP_AFFINITY": "disabled",  # Intel's OpenMP cannot read Wine's list of processors.
        }


class Arm(System):
    name, conda_platform, uv_platform = "arm", "linux-aarch64", "aarch64-manylinux_2_36"
    site_packages = f"lib/python{PYTHON}/site-packages"
    SYSROOT = "/usr/aarch64-linux-gnu"
    needs = {  # noqa: RUF012
        "qemu-user": "qemu-aarch64",
        "libc6-arm64-cross": f"{SYSROOT}/lib/libc.so.6",
    }

    # Graviton 2's core, which has the dot product. QEMU's default adds SVE, which it runs slowly.
    CPU, MIDR = "neoverse-n1", "0x00000000414fd0c1"
    FEATURES = "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp"

    def _create(self):
        super()._create()
        self._describe()

    def _describe(self):
        """QEMU looks for every file in `root` first. The machine's own describe an x86 core."""
        root, files = self.folder / "root", {"proc/cpuinfo": ""}
        for i in range(os.cpu_count()):
            files[f"sys/devices/system/cpu/cpu{i}/regs/identification/midr_el1"] = f"{self.MIDR}\n"
            files["proc/cpuinfo"] += (
                f"processor\t: {i}\nFeatures\t: {self.FEATURES}\nCPU implementer\t: 0x41\n"
                "CPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n"
            )
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "lib").symlink_to(f"{self.SYSROOT}/lib")

    def _python(self):
        command = ["qemu-aarch64", "-L", self.folder / "root", self.prefix / "bin/python"]
        return command, {"QEMU_CPU": os.environ.get("QEMU_CPU", self.CPU)}


SYSTEMS = {system.name: system for system in (Windows(), Arm())}
