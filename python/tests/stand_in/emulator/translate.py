"""translate.py FOLDER ARCH LIBRARY: compiles FOLDER/layer.cu for the host, so that the emulator can run it."""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|.', re.DOTALL)
# Misaligned accesses and array overruns trap, as they would fault or corrupt on a GPU.
FLAGS = "-std=c++17 -w -Wno-psabi -fpermissive -O1 -fno-strict-aliasing -fwrapv -fsanitize=alignment,bounds"
FLAGS += " -fsanitize-undefined-trap-on-error -fno-gnu-unique -shared -fPIC -Wl,-Bsymbolic"


def sections(text, start):
    """The parts between the colons of an `asm` statement whose bracket opens before `start`, and its end."""
    parts, depth = [""], 1
    for token in TOKEN.finditer(text, start):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0:
            return parts, token.end()
        if token[0] == ":" and depth == 1:
            parts.append("")
        else:
            parts[-1] += token[0]
    raise ValueError("an asm statement does not end")


def without_asm(text):
    pieces, end = [], 0
    for statement in re.finditer(r"\basm(\s+volatile)?\s*\(", text):
        pieces.append(text[end : statement.start()])
        (instruction, *lists), end = sections(text, statement.end())
        roles = zip(["result", "argument"], lists, strict=False)
        operands = [re.sub(r'"[=+]?\w"\s*\(', f"emulator::{role}(", found) for role, found in roles if found.strip()]
        pieces.append(f"emulator::execute({instruction}, {{{', '.join(operands)}}})")
    return "".join(pieces) + text[end:]


def translate(source, capability):
    macros = [f"-D__CUDA_ARCH__={capability}0", "-D__CUDACC_VER_MAJOR__=12", "-D__CUDACC_VER_MINOR__=9"]
    text = subprocess.check_output(["c++", "-E", "-P", "-x", "c++", *macros, source], text=True)
    text = without_asm(re.sub(r"#pragma.*", "", text))
    dynamic = r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\];"
    text = re.sub(dynamic, r"\1* const \2 = (\1*)emulator::shared_memory();", text)
    for name, argument in re.findall(
        r"__global__ void[^{]*?(\w+)\((?:const )?(?:__grid_constant__ )?\s*(\w+) \w+\)", text
    ):
        run = f"[](void const* argument) {{ {name}(*({argument} const*)argument); }}"
        text += f'\nextern "C" emulator::Kernel const emulated_{name}{{{run}, sizeof({argument})}};'
    # Blocks take turns, so they can all use the same variable.
    return '#include "device.h"\n' + text.replace("__shared__", "static")


if __name__ == "__main__":
    folder, arch, library = sys.argv[1:]
    text = translate(Path(folder, "layer.cu"), re.search(r"\d+", arch)[0])
    driver = Path(library).parents[1] / "libcuda.so.1"
    line = ["c++", *FLAGS.split(), f"-I{HERE}", "-x", "c++", "-", "-x", "none", driver, "-o", library]
    sys.exit(subprocess.run(line, input=text, text=True).returncode)
