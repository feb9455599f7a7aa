"""Writing small programs of several modules."""

from helpers import TRIPLE, write

WORK = "store volatile i32 0, ptr addrspace(1) null"


def function(name, *body, head="", attributes="", parameters=""):
    lines = "\n".join(f"call void @{line}()" if " " not in line else line for line in body)
    return f"define {head} void @{name}({parameters}) noinline {attributes} {{\n{lines}\n{WORK}\nret void\n}}"


def kernel(name, *body, size=256, attributes=""):
    bound = f'"amdgpu-flat-work-group-size"="1,{size}"' if size else ""
    return function(
        name, *body, head="amdgpu_kernel", attributes=f"{bound} {attributes}", parameters="ptr %p"
    )


def declared(*names):
    return "\n".join(f"declare hidden void @{name}()" for name in names)


def clobber(register):
    return f'call void asm sideeffect "v_mov_b32 {register}, 0", "~{{{register}}}"()'.replace(
        "v_mov_b32 a", "v_accvgpr_write_b32 a"
    )


def written(folder, *modules):
    return [
        write(folder / f"m{number}.ll", "\n".join([TRIPLE, *parts, ""]))
        for number, parts in enumerate(modules)
    ]
