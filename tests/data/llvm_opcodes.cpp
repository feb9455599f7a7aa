// Prints what LLVM's own tables say of every instruction that its disassembler knows for one processor.
//
// It tries each opcode number of each encoding with random operand fields. A line has, between tabs: the
// instruction's text, the registers that it writes, those that it reads, and its flags and latency.

#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/MCTargetOptions.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/raw_ostream.h"
#include <csetjmp>
#include <csignal>
#include <map>
#include <random>

using namespace llvm;

struct Encoding {
  uint32_t fixed, mask; // the bits of the first word that select it
  int shift, width;     // of its opcode
};

// From "Microcode Formats" in the CDNA ISA guides. 0xf9 and 0xfa as the first source select SDWA and DPP.
const Encoding encodings[] = {
    {0x80000000, 0xc0000000, 23, 7}, {0xb0000000, 0xf0000000, 23, 5}, {0xbe800000, 0xff800000, 8, 8},
    {0xbf000000, 0xff800000, 16, 7}, {0xbf800000, 0xff800000, 16, 7}, {0xc0000000, 0xfc000000, 18, 8},
    {0x00000000, 0x80000000, 25, 6}, {0x000000f9, 0x800001ff, 25, 6}, {0x000000fa, 0x800001ff, 25, 6},
    {0x7e000000, 0xfe000000, 9, 8},  {0x7e0000f9, 0xfe0001ff, 9, 8},  {0x7e0000fa, 0xfe0001ff, 9, 8},
    {0x7c000000, 0xfe000000, 17, 8}, {0x7c0000f9, 0xfe0001ff, 17, 8}, {0xd0000000, 0xfc000000, 16, 10},
    {0xd8000000, 0xfc000000, 17, 8}, {0xdc000000, 0xfc00c000, 18, 7}, {0xdc004000, 0xfc00c000, 18, 7},
    {0xdc008000, 0xfc00c000, 18, 7}, {0xe0000000, 0xfc000000, 18, 7}, {0xe8000000, 0xfc000000, 15, 4},
    {0xf0000000, 0xfc000000, 18, 7},
};
const uint32_t scale_prefix = 0xd3ac0000, vop3p = 0xd3800000;
// For a byte of operand fields: zero, a register, a flag, or `off`.
const uint8_t bytes[] = {0, 0, 0, 0, 0, 0, 0, 8, 16, 32, 48, 64, 96, 1, 2, 4, 6, 0x7f, 0x80, 0xff};
const int tries = 160, samples = 8;

sigjmp_buf next_try; // some operand fields that no assembler writes crash LLVM

void crashed(int) { sysv_signal(SIGSEGV, crashed), siglongjmp(next_try, 1); }

int main(int, char **arguments) {
  LLVMInitializeAMDGPUTargetInfo(), LLVMInitializeAMDGPUTargetMC(), LLVMInitializeAMDGPUDisassembler();
  Triple triple("amdgcn-amd-amdhsa");
  std::string error;
  auto *target = TargetRegistry::lookupTarget(triple, error);
  auto *registers = target->createMCRegInfo(triple);
  auto *syntax = target->createMCAsmInfo(*registers, triple, MCTargetOptions());
  auto *cpu = target->createMCSubtargetInfo(triple, arguments[1], "");
  auto *table = target->createMCInstrInfo();
  MCContext context(triple, syntax, registers, cpu);
  auto *disassembler = target->createMCDisassembler(*cpu, context);
  auto *printer = target->createMCInstPrinter(triple, 0, *syntax, *table, *registers);

  sysv_signal(SIGSEGV, crashed);
  std::mt19937 random;
  std::map<unsigned, int> printed;
  auto word = [&] {
    uint32_t value = 0;
    for (int byte = 0; byte < 4; byte++)
      value = value << 8 | bytes[random() % sizeof bytes] | (random() % 8 ? 0 : 1 << random() % 8);
    return value;
  };
  auto sources = [&] { // up to three VGPRs, each in a tuple of its own
    return (272 | 304 << 9 | 336 << 18) & ((1 << 9 * (random() % 4)) - 1);
  };
  auto show = [&](std::array<uint32_t, 4> words) {
    if (sigsetjmp(next_try, 0))
      return;
    MCInst inst;
    uint64_t size;
    std::string text;
    raw_string_ostream stream(text);
    auto status = disassembler->getInstruction(inst, size, {(uint8_t *)words.data(), 16}, 0, stream);
    if (status != MCDisassembler::Success || !text.empty() || printed[inst.getOpcode()] == samples)
      return;
    printer->printInst(&inst, 0, "", *cpu, stream);
    if (text.find("/*") != text.npos || text.find('<') != text.npos) // an operand that is not valid
      return;
    printed[inst.getOpcode()]++;
    auto &entry = table->get(inst.getOpcode());
    auto &model = cpu->getSchedModel();
    unsigned timing = entry.getSchedClass();
    while (timing && model.getSchedClassDesc(timing)->isVariant())
      timing = cpu->resolveVariantSchedClass(timing, &inst, table, model.getProcessorID());
    outs() << StringRef(text).trim();
    for (bool writes : {true, false}) {
      outs() << '\t';
      for (unsigned n = 0; n < inst.getNumOperands(); n++)
        if (inst.getOperand(n).isReg() && (n < entry.getNumDefs()) == writes)
          outs() << registers->getName(inst.getOperand(n).getReg()) << ' ';
      for (auto implicit : writes ? entry.implicit_defs() : entry.implicit_uses())
        outs() << registers->getName(implicit) << ' ';
    }
    outs() << '\t' << entry.TSFlags << ' ' << entry.mayLoad() << ' ' << entry.mayStore() << ' '
           << entry.isBranch() << ' ' << entry.isCall() << ' ' << entry.isBarrier() << ' '
           << model.computeInstrLatency(*cpu, timing) << '\n';
  };

  for (auto [fixed, mask, shift, width] : encodings)
    for (uint32_t opcode = 0; opcode < 1u << width; opcode++)
      for (int n = 0; n < tries; n++) {
        uint32_t fields = word() & ~mask & ~(((1u << width) - 1) << shift) & (n % 4 ? ~0 : n % 8 ? 0x60 : 0x10000);
        show({fields | fixed | opcode << shift, n % 2 ? word() : n % 32 ? uint32_t(sources()) : 0});
      }
  for (uint32_t opcode = 0; opcode < 128; opcode++)
    show({scale_prefix, 257 | 258 << 9, vop3p | opcode << 16 | 0x800, 272 | 304 << 9 | 336 << 18});
}
