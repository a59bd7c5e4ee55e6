"""What the compiler makes of a module, for sm_90 unless another architecture is named."""

import re
import subprocess
from functools import cache
from importlib.metadata import files
from tempfile import NamedTemporaryFile

from bench.devices.cuda.nvrtc import compile_module
from bench.model.plan import pack_arguments

build = cache(compile_module)


def machine_code(module, architecture=90):
    """By the kernel's name."""
    return disassembled(build(module, architecture).cubin)


@cache
def disassembled(binary):
    """Modules whose defines make no difference to the code share one call."""
    (nvdisasm,) = (file for file in files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    with NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(binary)
        cubin.flush()
        # The analysis of data flow only adds notes on branch targets, and takes time.
        command = [nvdisasm.locate(), "--print-code", "--no-dataflow", cubin.name]
        code = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", code, flags=re.MULTILINE)
    return dict(zip(parts[0::2], parts[1::2], strict=True))


def declared_parameters(kernel):
    """For each parameter in the PTX, its bytes and whether it is a float."""
    ptx = build(kernel.module, 90).ptx
    signature = re.search(rf"\.entry {kernel.name}\((.*?)\)", ptx, re.DOTALL)[1]
    return [
        (int(bits) // 8 * int(count or 1), kind == "f")
        for kind, bits, count in re.findall(r"\.([usbf])(\d+) [^,\[]*(?:\[(\d+)\])?", signature)
    ]


def packed_parameters(launch):
    return [(each.nbytes, each.dtype == "f4") for each in pack_arguments(launch, lambda _: 0x1000)]
