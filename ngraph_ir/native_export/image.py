"""Lays out a model's programs as one block of words, of which `create` makes a copy.

What they read goes to the file of weights.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ngraph_ir.native_export.linking import Kernels
from ngraph_ir.native_export.packing import Packer
from ngraph_ir.native_export.programs import Program
from ngraph_ir.native_export.records import Address, Code, ModelField, Word
from ngraph_ir.native_export.state import State
from ngraph_ir.native_export.weights import WeightsWriter, digest_of
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.op_graph.ops.checks import Requirement
from ngraph_ir.runtime.executable import Executable
from ngraph_ir.runtime.tables import ZEROS, Header, Site
from ngraph_ir.transformers.cpu.recipes import Source
from ngraph_ir.transformers.cpu.steps import Encoded, SiteRecord


class Image:
    """`written` is the part of the weights that calls change, and so each model copies."""

    def __init__(
        self, programs: Sequence[Program], state: State, weights: WeightsWriter, kernels: Kernels
    ) -> None:
        self.words: list[Word] = [0] * ModelField.WORDS
        self.index_types: list[DType] = []
        self.table_bytes = self.registers = 0
        self._weights, self._kernels, self._packer = weights, kernels, Packer(kernels.target)
        self._packed: dict[tuple[object, ...], Address] = {}
        # The word that is to point to the next program.
        self._last_link: int = ModelField.PROGRAMS
        written, start = {t for program in programs for t in program.written}, weights.nbytes
        self._state = {
            tensor: Address(ModelField.STATE, weights.append(value) - start)
            for tensor, value in state.values.items()
            if tensor in written
        }
        self.written = range(start, weights.nbytes)
        for tensor in dict.fromkeys(t for p in programs for t in p.state if t not in written):
            self._state[tensor] = Address(ModelField.WEIGHTS, weights.shared(state.values[tensor]))

    def add_program(self, program: Program, variants: Sequence[Sequence[Source]]) -> None:
        """`variants` has those of each site."""
        table = self._table(program, variants)
        record = self._add(
            [
                0,
                self._add(program.guards.words()),
                self._add(map(str, program.conditions)),
                self._add(program.sizes.words()),
                self._add(len(tensor.shape) for tensor in program.tensors),
                self._add(table),
                8 * len(table),
                self._checks(program.encoded),
            ]
        )
        self.words[self._last_link], self._last_link = record, record.offset // 8
        self.table_bytes = max(
            self.table_bytes, 8 * (len(table) + program.executable.formula.registers)
        )
        self.registers = max(self.registers, program.guards.registers, program.sizes.registers)

    def _add(self, words: Iterable[Word]) -> Address:
        address = Address(ModelField.IMAGE, 8 * len(self.words))
        self.words += words
        return address

    def _table(self, program: Program, variants: Sequence[Sequence[Source]]) -> list[Word]:
        """Without its registers, and what else differs from call to call."""
        executable = program.executable
        known = executable.table.tolist()
        table: list[Word] = known[: known[Header.REGISTERS] // 8]
        table[Header.FORMULA] = self._add([*executable.formula.words(), *executable.patched])
        # Nothing waits to interrupt a call.
        table[Header.PIECE_CYCLES], table[Header.FIRST_WRITE] = ENDLESS, known[Header.STEP_BYTES]
        digests = list(map(digest_of, executable.constants.values()))
        read = set(program.encoded.plain_constants)
        for site, own in zip(program.encoded.sites, variants, strict=True):
            for variant in own:
                read |= site.constants_among(variant.operands)
                choice = [
                    table[site.word + Site.CHOICES],
                    Code(self._kernels.symbol(variant.text)),
                    self._packed_for(site, variant, executable, digests),
                    *variant.measure.words(),
                ]
                table[site.word + Site.CHOICES] = self._add(choice)
        slots = known[Header.SLOTS] // 8
        for position, value in program.numbers.items():
            table[slots + 1 + position] = Address(ModelField.WEIGHTS, self._weights.shared(value))
        for (space, number), slot in executable.slots.items():
            if space == ZEROS:
                table[slots + slot] = self._add([0])
            elif space == "state":
                table[slots + slot] = self._state[program.state[number]]
            elif number in read:
                offset = self._weights.shared(executable.constants[number], digests[number])
                table[slots + slot] = Address(ModelField.WEIGHTS, offset)
        return table

    def _packed_for(
        self, site: SiteRecord, variant: Source, executable: Executable, digests: Sequence[bytes]
    ) -> Word:
        if not variant.prepacked_bytes:
            return 0
        key = self._packer.code(variant), *((a, digests[n], b) for a, n, b in site.constants)
        if key not in self._packed:
            block = self._packer.packed(site, variant, executable.constants)
            self._packed[key] = Address(ModelField.WEIGHTS, self._weights.shared(block))
        return self._packed[key]

    def _checks(self, encoded: Encoded) -> Word:
        first: Word = 0
        for step, (guard, dtype, line) in encoded.checks.items():
            if isinstance(guard, Requirement):
                first = self._add([first, step, -1, 0, guard.problem, line.place])
                continue
            self.index_types += [dtype] * (dtype not in self.index_types)
            kind = self.index_types.index(dtype)
            first = self._add([first, step, kind, int(guard.wraps), guard.axis.name, line.place])
        return first
