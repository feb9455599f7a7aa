"""Small MIR functions: written by hand, made at random, and run on concrete numbers.

The interpreter is the oracle for the edits and for the data-flow check, and shares no code with them.
"""

import re
from itertools import count

from hotloop.llvm.mir import mir

MFMA = "V_MFMA_F32_16X16X16F16_vgprcd_e64"
FP = "implicit $mode, implicit $exec"


def module(*blocks):
    """Each block is its successors and its lines. A register's class is given where it is first defined."""
    body = ""
    for number, (successors, lines) in enumerate(blocks):
        body += f"  bb.{number}:\n"
        body += f"    successors: {', '.join(f'%bb.{s}' for s in successors)}\n" * bool(successors)
        body += "".join(f"    {line.strip()}\n" for line in lines.strip().split("\n")) + "\n"
    classes = dict.fromkeys(re.findall(r"%(\d+)", body), "vgpr_32")
    classes |= dict(re.findall(r"%(\d+)(?:\.\w+)?:(\w+)", body))
    table = "".join(f"  - {{ id: {number}, class: {name} }}\n" for number, name in classes.items())
    return mir.parse(f"--- |\n...\n---\nname: k\nregisters:\n{table}liveins: []\nbody: |\n{body}...\n")


def random_module(rng):
    """An entry, a loop with a diamond in it, and an exit."""
    numbers = count(2)
    addresses, pairs, quads = ["%0"], [], []

    def word():
        wide = [(name, 2) for name in pairs] + [(name, 4) for name in quads]
        name, width = rng.choice(wide)
        return f"{name}.sub{rng.randrange(width)}" if rng.random() < 0.8 else rng.choice(addresses)

    def pair():
        return (
            rng.choice(pairs)
            if rng.random() < 0.7
            else f"{rng.choice(quads)}.{rng.choice(['sub0_sub1', 'sub2_sub3'])}"
        )

    def load(kind):
        name, bits = f"%{next(numbers)}", 64 if kind is pairs else 128
        line = f"{name}:vreg_{bits}_align2 = DS_READ_B{bits}_gfx9 {rng.choice(addresses)}, 0, 0, implicit $exec :: (load (s{bits}))"
        kind.append(name)
        return [line]

    def address():
        name, operation = f"%{next(numbers)}", rng.choice(["V_XOR_B32_e32", "V_ADD_U32_e32"])
        line = f"{name}:vgpr_32 = {operation} {rng.choice([0, 0, 1, 2, 3])}, {rng.choice(addresses)}, implicit $exec"
        addresses.append(name)
        return [line]

    def gather():
        name = f"%{next(numbers)}"
        lines = [f"undef {name}.sub0:vreg_64_align2 = COPY {word()}", f"{name}.sub1 = COPY {word()}"]
        pairs.append(name)
        return lines + packed(name)

    def packed(first=None):
        operation, arity = rng.choice([("MUL", 2), ("ADD", 2), ("FMA", 3)])
        sources = ", ".join(f"{rng.randrange(16)}, {name or pair()}" for name in [first, None, None][:arity])
        return [f"{pair()} = nofpexcept V_PK_{operation}_F32 {sources}, 0, 0, 0, 0, 0, {FP}"]

    def store(value=None):
        return [
            f"DS_WRITE_B32_gfx9 {rng.choice(addresses)}, {value or word()}, 0, 0, implicit $exec :: (store (s32))"
        ]

    def mfma():
        result = rng.choice(quads)
        return [f"{result} = {MFMA} {pair()}, {pair()}, {result}, 0, 0, 0, {FP}"]

    def shuffle():
        return [f"{rng.choice(pairs)}.sub{rng.randrange(2)} = COPY {word()}"]

    def lines(length, *, local):
        sizes = [len(names) for names in (addresses, pairs, quads)]
        makers = [
            address,
            gather,
            gather,
            packed,
            store,
            mfma,
            shuffle,
            lambda: load(rng.choice([pairs, quads])),
        ]
        text = [line for _ in range(length) for line in rng.choice(makers)()] + store()
        for names, size in zip((addresses, pairs, quads), sizes, strict=True) if local else ():
            del names[size:]
        return "\n".join(text) + "\n"

    entry = ["%0:vgpr_32 = COPY $vgpr0", "%1:sreg_32 = S_MOV_B32 0"]
    for make in (address, address, address, address, *[lambda: load(pairs), lambda: load(quads)] * 2):
        entry += make()
    branch = "S_CMP_LT_U32 %1, {}, implicit-def $scc\nS_CBRANCH_SCC1 %bb.{}, implicit killed $scc"
    return module(
        ([1], "\n".join(entry)),
        ([3, 2], lines(10, local=False) + branch.format(1, 3)),
        ([3], lines(4, local=True)),
        (
            [1, 4],
            lines(6, local=True) + "%1 = S_ADD_I32 %1, 1, implicit-def dead $scc\n" + branch.format(3, 1),
        ),
        ([], lines(3, local=True) + "S_ENDPGM 0"),
    )


def interpret(function):
    """The stores that one lane makes. Arithmetic is hashed, so that any wrong operand shows."""
    registers, memory, stores = {}, {}, []
    scc, position = False, 0

    def parts(operand):
        indices = [int(index) for index in re.findall(r"\d+", operand.subregister)]
        return indices or range(function.width(operand.number))

    def read(operand):
        if isinstance(operand, str):
            return [7 if operand == "$vgpr0" else int(operand)]
        return [registers.get((operand.number, part), -1) for part in parts(operand)]

    def arithmetic(name, *signed):
        return hash((len(name), ord(name[0]), *signed))

    while True:
        block, position = function.blocks[position], position + 1
        for instruction in block.instructions:
            opcode, operands, result = instruction.opcode, instruction.operands, None
            name = opcode.removeprefix("V_").removeprefix("PK_")[:3]
            arity = 3 if name == "FMA" else 2
            if opcode in ("COPY", "S_MOV_B32"):
                result = read(operands[1])
            elif opcode.startswith("V_PK_"):
                sources = [(int(operands[2 * i + 1]), read(operands[2 * i + 2])) for i in range(arity)]
                result = [
                    arithmetic(
                        name, *((bits >> half & 1, pair[bits >> 2 + half & 1]) for bits, pair in sources)
                    )
                    for half in (0, 1)
                ]
            elif opcode.endswith("_F32_e64"):
                result = [
                    arithmetic(
                        name, *((int(operands[2 * i + 1]), *read(operands[2 * i + 2])) for i in range(arity))
                    )
                ]
            elif opcode.startswith("V_MFMA"):
                result = [
                    hash((*read(operands[1]), *read(operands[2]), value)) for value in read(operands[3])
                ]
            elif name in ("XOR", "ADD", "S_A"):
                (a,), (b,) = read(operands[1]), read(operands[2])
                result = [a ^ b if name == "XOR" else a + b]
            elif opcode.startswith("DS_READ"):
                places = [read(operands[1])[0] + part for part in parts(operands[0])]
                result = [memory.get(place, hash((place,))) for place in places]
            elif opcode.startswith("DS_WRITE"):
                stores.append((*read(operands[0]), *read(operands[1])))
                memory[stores[-1][0]] = stores[-1][1]
            elif opcode == "S_CMP_LT_U32":
                scc = read(operands[0]) < read(operands[1])
            elif opcode == "S_CBRANCH_SCC1":
                position = int(operands[0].removeprefix("%bb.")) if scc else position
            else:
                assert opcode == "S_ENDPGM"
                return stores
            if result:
                if operands[0].is_undef:
                    registers = {
                        place: value for place, value in registers.items() if place[0] != operands[0].number
                    }
                registers.update(
                    {
                        (operands[0].number, part): v
                        for part, v in zip(parts(operands[0]), result, strict=True)
                    }
                )
