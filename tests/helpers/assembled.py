"""Assembles a builder's program, with a line table made for the purpose."""
from builder.isa import Op
from compiled import tool

TOOLS = {"x86-64": "x86_64-linux-gnu", "a64": "aarch64-linux-gnu", "a32": "arm-linux-gnueabihf",
         "t32": "arm-linux-gnueabihf"}


# Conditional branches, if they were code.
DATA = {"a64": 0x54000041, "a32": 0x1a000001, "t32": 0xd101d101}


def directive(instruction):
    code = instruction.code
    if instruction.isa == "x86-64":
        return ".byte " + ",".join(map(str, code))
    if instruction.isa == "t32":
        return f".inst.{'nw'[len(code) // 4]} {int.from_bytes(code[2:] + code[:2], 'little')}"
    return f".inst {int.from_bytes(code, 'little')}"


def assemble(folder, program, lines=None, file="app.s"):
    """Links the program so that instruction N is on line N, or on the Nth of `lines`.

    On Arm, each udf becomes data that looks like a conditional branch.
    """
    isa = program.isa
    starts = {address: name for name, address in program.labels.items() if name[0] != "."}
    text = [f'.file 1 "{file}"', *[".syntax unified; .thumb"] * (isa == "t32")]
    function = None
    for number, (address, instruction) in enumerate(program.instructions.items()):
        if address in starts:
            text += [f'.size "{function}", . - "{function}"'] * bool(function)
            function = starts[address]
            text += [f'.type "{function}", %function', f'"{function}":']
        if instruction.op is Op.UDF and isa in DATA:
            text.append(f".{len(instruction.code)}byte {DATA[isa] % 256 ** len(instruction.code)}")
        else:
            text += [f".loc 1 {lines[number] if lines else number + 1} view .Lview{number}",
                     directive(instruction)]
    text.append(f'.size "{function}", . - "{function}"\n')
    (folder / "app.s").write_text("\n".join(text))
    tool(f"{TOOLS[isa]}-as", "app.s", "-o", "app.o", cwd=folder)
    tool(f"{TOOLS[isa]}-ld", f"-Ttext={program.base:#x}", f"-e{program.base:#x}", "app.o", "-o",
         "app", cwd=folder)
    return folder / "app"
