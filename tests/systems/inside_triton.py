"""Runs inside the CUDA image: compile all that Triton compiles before it needs a GPU."""

import re
import subprocess
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver
from triton.compiler import ASTSource

# In the driver's place, a library whose every function says that there is no device.
declared = subprocess.check_output(["gcc", "-E", Path(driver.dirname, "include/cuda.h")], text=True)
functions = set(re.findall(r"CUresult\s+(cu\w+)\s*\(", declared))
subprocess.run(
    ["gcc", "-shared", "-xc", "-", "-o", "/usr/local/nvidia/lib64/libcuda.so.1"],
    input="".join(f"int {name}() {{ return 100; }}\n" for name in functions),
    text=True,
    check=True,
)
print(driver.CudaUtils().load_binary.__name__)


@triton.jit
def double(pointer, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(pointer + offsets, 2 * tl.load(pointer + offsets))


for capability in (75, 90):
    source = ASTSource(double, {"pointer": "*fp32", "size": "constexpr"}, {"size": 64})
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    print(f"sm_{capability}", kernel.asm["cubin"][1:4].decode())
