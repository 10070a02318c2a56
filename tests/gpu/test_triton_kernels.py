"""Checks the Triton kernels without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")


def test_kernels_pass_backend_tests_in_interpreter():
    equation_tests = Path(__file__).parents[1] / "model" / "test_paper_equations.py"
    command = [sys.executable, "-m", "pytest", "-q", "-k", "triton-cpu", equation_tests]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout  # pytest returns 5 if `-k` selects no test


@pytest.mark.parametrize("architecture", [70, 90], ids=["V100", "H100"])
@pytest.mark.parametrize("kernel_name", ["run_forward", "run_backward"])
def test_kernel_compiles_for_gpu(kernel_name, architecture):
    from triton.backends.compiler import GPUTarget

    from sdeflow.model import triton_kernels

    kernel = getattr(triton_kernels, kernel_name)
    signature = dict.fromkeys(kernel.arg_names, "*fp32") | {"n_genes": "i32", "N_STEPS": "constexpr"}
    source = triton.compiler.ASTSource(kernel, signature, constexprs={"N_STEPS": 99})
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), triton_kernels.COMPILE_OPTIONS)
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
