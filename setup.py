"""Compile the kernels in csrc/ once for each instruction set of the target machine."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# For each set: the flags of GCC and Clang, then those of MSVC.
X86_SETS = {
    "baseline": ([], []),
    "avx2": (["-mavx2", "-mfma"], ["/arch:AVX2"]),
    "avx512": (
        ["-mfma", *(f"-mavx512{part}" for part in ("f", "dq", "bw", "vl", "vnni"))],
        ["/arch:AVX512"],
    ),
}
ARM_SETS = {"baseline": ([], []), "neon": (["-march=armv8.2-a+dotprod"], [])}
# The tile is fast only when it is inlined and unrolled into its callers.
GNU_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-wrapv"]
GNU_FLAGS += ["--param=max-completely-peeled-insns=1000"]
# Inlined into one large caller, loops compete for registers and spill their sums.
GNU_FLAGS += ["-fno-inline-functions-called-once"]
GNU_FLAGS += ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]
MSVC_FLAGS = ["/O2", "/DCYTHON_INLINE=__forceinline"]

# A universal2 Python names both machines, so macOS builds for ARCHFLAGS or for this one.
target = sysconfig.get_platform()
if target.startswith("macosx"):
    target = os.environ.setdefault("ARCHFLAGS", f"-arch {os.uname().machine}")
SETS = ARM_SETS if target.endswith(("arm64", "aarch64")) else X86_SETS


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extension(self, extension: Extension) -> None:
        gnu, msvc = SETS[extension.name.rpartition("_")[2]]
        is_msvc = self.compiler.compiler_type == "msvc"
        extension.extra_compile_args = MSVC_FLAGS + msvc if is_msvc else GNU_FLAGS + gnu
        super().build_extension(extension)


extensions = [
    Extension(
        f"fastfeat.kernels._{name}",
        [f"csrc/_{name}.pyx"],
        include_dirs=["csrc"],
        depends=[header.as_posix() for header in Path("csrc").glob("*.h")],
        define_macros=[(f"FASTFEAT_{name.upper()}", "1"), ("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
    )
    for name in SETS
]
directives = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}
setup(
    ext_modules=cythonize(extensions, build_dir="build", compiler_directives=directives),
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
