"""The systems for which a model can become a library, and the instruction sets of each."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from webnn.compiler.isa import probing
from webnn.compiler.isa.arm import Arm
from webnn.compiler.isa.detection import foreign_target, host_target, is_native, kinds_over
from webnn.compiler.isa.target import Target
from webnn.compiler.isa.x86 import X86
from webnn.errors import NotSupportedError

NATIVE = "native"
"""The instruction set and the tuning that the `cpu` back end has on this machine."""


@dataclass(frozen=True)
class Platform:
    name: str
    system: str
    """As `sys.platform` names it."""
    baseline: type[Target]
    triple: str
    usual_set: str
    """The best that all but very old machines of the kind run."""

    @cached_property
    def host(self) -> Target:
        """For the code around the kernels, which every processor must run, and which the system's linker reads."""
        return foreign_target(type(self.baseline.__name__, (self.baseline,), {"triple": self.triple}), self.system)

    def targets(self, instruction_sets: Sequence[str]) -> list[Target]:
        """Best first. A set is a name, and then any of its optional features, each after a plus sign."""
        kinds = list(kinds_over(self.baseline).values())
        targets = dict.fromkeys(map(self._target, instruction_sets or [self.usual_set]))
        return sorted(targets, key=lambda target: (kinds.index(type(target)), -len(target.features)))

    def _target(self, spelling: str) -> Target:
        if spelling == NATIVE:
            if not is_native(foreign_target(self.baseline, self.system)):
                raise TypeError(f'"{NATIVE}" is the instruction set of this processor, which is not {self.name}')
            own = host_target()
            return type(own)(own.features, self.system, own.l1_bytes, own.l2_bytes)
        kinds, (name, *extras) = kinds_over(self.baseline), spelling.split("+")
        if name not in kinds:
            raise TypeError(f'{self.name} has no instruction set "{name}"; choose from {", ".join([*kinds, NATIVE])}')
        optional = kinds[name].optional_features
        for extra in extras:
            if extra not in optional:
                known = ", ".join(sorted(optional - probing.HARMLESS)) or "none"
                raise TypeError(f'{name} has no optional feature "{extra}"; it has {known}')
        return foreign_target(kinds[name], self.system, optional & {*extras, *probing.HARMLESS})


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("linux-x86_64", "linux", X86, "x86_64-unknown-linux-gnu", "avx2"),
        Platform("linux-arm64", "linux", Arm, "aarch64-unknown-linux-gnu", "neon"),
        Platform("windows-x86_64", "win32", X86, "x86_64-pc-windows-gnu", "avx2"),
        Platform("macos-arm64", "darwin", Arm, "arm64-apple-macosx11.0.0", "neon+dotprod"),
        Platform("android-arm64", "android", Arm, "aarch64-unknown-linux-android24", "neon"),
    )
}


def this_platform() -> Platform:
    for platform in PLATFORMS.values():
        if platform.system == sys.platform and is_native(foreign_target(platform.baseline, platform.system)):
            return platform
    raise NotSupportedError(f"no library can be made for this kind of machine; choose from {', '.join(PLATFORMS)}")
