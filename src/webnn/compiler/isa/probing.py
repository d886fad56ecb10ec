"""How generated code that has no Python beside it finds out what its processor can do."""

from typing import NamedTuple

from webnn.compiler.isa.target import Target
from webnn.compiler.isa.x86 import X86

_EAX, _EBX, _ECX = range(3)
_WIDE_REGISTERS, _WIDEST_REGISTERS = 0x06, 0xE6


class CpuidBit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    bit: int
    saved_state: int = 0
    """The bits of XCR0 by which the system says that it saves the feature's registers."""


CPUID_BITS = {
    "avx": CpuidBit(1, 0, _ECX, 28, _WIDE_REGISTERS),
    "fma": CpuidBit(1, 0, _ECX, 12),
    "popcnt": CpuidBit(1, 0, _ECX, 23),
    "f16c": CpuidBit(1, 0, _ECX, 29),
    "lzcnt": CpuidBit(0x8000_0001, 0, _ECX, 5),
    "bmi": CpuidBit(7, 0, _EBX, 3),
    "avx2": CpuidBit(7, 0, _EBX, 5),
    "bmi2": CpuidBit(7, 0, _EBX, 8),
    "avx512f": CpuidBit(7, 0, _EBX, 16, _WIDEST_REGISTERS),
    "avx512dq": CpuidBit(7, 0, _EBX, 17),
    "avx512bw": CpuidBit(7, 0, _EBX, 30),
    "avx512vl": CpuidBit(7, 0, _EBX, 31),
    "avx512vbmi": CpuidBit(7, 0, _ECX, 1),
    "gfni": CpuidBit(7, 0, _ECX, 8),
    "avx512vnni": CpuidBit(7, 0, _ECX, 11),
    "avxvnni": CpuidBit(7, 1, _EAX, 4),
    "avx512bf16": CpuidBit(7, 1, _EAX, 5),
}
CAN_READ_SAVED_STATE = CpuidBit(1, 0, _ECX, 27)

LINUX_CAPABILITIES = {"dotprod": (16, 20), "i8mm": (26, 13)}
"""The word of `getauxval`, AT_HWCAP or AT_HWCAP2, and the bit."""
MACOS_NAMES = {"dotprod": b"hw.optional.arm.FEAT_DotProd", "i8mm": b"hw.optional.arm.FEAT_I8MM"}

ON_EVERY_MAC = frozenset({"dotprod"})

FEATURES = (*CPUID_BITS, *LINUX_CAPABILITIES)
HARMLESS = frozenset({"prfchw"})
"""Every processor that runs a set with this option accepts it, if only as a no-op."""

# LLVM has no intrinsic for CPUID, and llvmlite can assemble only for the machine that it runs on.
_ARGUMENT_TO_R8 = {"ccc": "49 89 f8", "win64cc": "49 89 c8"}  # From rdi, or from rcx.
_CPUID = (
    "49 89 d9",  # mov r9, rbx
    "41 8b 00",  # mov eax, [r8]
    "41 8b 48 08",  # mov ecx, [r8 + 8]
    "0f a2",  # cpuid
    "41 89 00",  # mov [r8], eax
    "41 89 58 04",  # mov [r8 + 4], ebx
    "41 89 48 08",  # mov [r8 + 8], ecx
    "4c 89 cb",  # mov rbx, r9
    "c3",  # ret
)
READ_SAVED_STATE = bytes.fromhex("31 c9  0f 01 d0  c3")  # xor ecx, ecx; xgetbv; ret


def has_cpuid(target: Target) -> bool:
    return isinstance(target, X86)


def cpuid_function(target: Target) -> bytes:
    """It takes the address of three uint32, which hold eax, ebx and ecx before and after."""
    return bytes.fromhex(" ".join([_ARGUMENT_TO_R8[target.convention], *_CPUID]))


def to_look_for(target: Target) -> list[str]:
    """Its features but for those that its whole architecture has."""
    return [name for name in FEATURES if name in target.features]


def linux_system_calls(target: Target) -> dict[str, int]:
    return {"fstat": 5, "gettid": 186} if isinstance(target, X86) else {"fstat": 80, "gettid": 178}
