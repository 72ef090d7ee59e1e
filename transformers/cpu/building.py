"""A graph as compiled in this process. Its kernels gain variants as new lengths need them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

from ngraph_ir import progress
from ngraph_ir.caching.programs import Body
from ngraph_ir.forking import make_lock, no_fork
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.symbolic import Length, formula_of
from ngraph_ir.runtime.assistants import in_parallel
from ngraph_ir.runtime.executable import SiteCode, Tensor
from ngraph_ir.runtime.loader import Loaded, Resources, Table
from ngraph_ir.runtime.memory import cannot_allocate
from ngraph_ir.runtime.running import Run, Unserved
from ngraph_ir.runtime.tables import Header, Site
from ngraph_ir.runtime.threads import runtime
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.cpu.jit import assembly, stored_object_code
from ngraph_ir.transformers.cpu.kernel_cache import compile_variants
from ngraph_ir.transformers.cpu.prepacking import packer, prepacked, shared
from ngraph_ir.transformers.cpu.recording import NativeRecorder, Work
from ngraph_ir.transformers.cpu.runtime import runtime_module
from ngraph_ir.transformers.cpu.steps import SiteRecord, encode
from ngraph_ir.transformers.cpu.targets import Target, choose_target
from ngraph_ir.transformers.loops.attribution import sources
from ngraph_ir.transformers.loops.plan import Plan
from ngraph_ir.transformers.loops.planner import make_plan
from ngraph_ir.transformers.loops.text import plan_text
from ngraph_ir.transformers.machine import TYPICAL_CPU
from ngraph_ir.transformers.memory import require_addressable
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.rewriting import Rule
from ngraph_ir.transformers.passes.simplify import simplify
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.profiling import Recorder


def plan_for(graph: Graph, target: Target, own_rules: Sequence[Rule] = ()) -> Plan:
    for op in graph.ops():
        require_addressable(op)
    machine = replace(TYPICAL_CPU, byte_operands=target.byte_operands)
    return make_plan(verified(simplify(graph, machine, own_rules), "simplification"), machine)


@cache
def _runtime_code() -> bytes:
    with no_fork:
        target = choose_target(None)
        return stored_object_code(str(runtime_module(target)), target)


@contextlib.contextmanager
def compiling_the_runtime(threads: int) -> Iterator[None]:
    """Within it, another thread does, if that is still to do. Python leaves a core idle."""
    if threads == 1 or _runtime_code.cache_info().currsize:
        yield
        return
    with ThreadPoolExecutor(1) as assistant:
        # No thread can start once the interpreter is exiting, and a fault is met again later.
        with contextlib.suppress(RuntimeError):
            assistant.submit(_runtime_code)
        yield


class Build:
    """`lengths` are those at which it has gained variants. `keep` is told each time that it has."""

    def __init__(
        self, plan: Plan, state: Sequence[Array], target: Target, resources: Resources
    ) -> None:
        self.plan, self.encoded, self._target = plan, encode(plan, target), target
        kernels = [launch.kernel for launch in self.encoded.launches.values()]
        self.kernels, self.kernels_compiled = len(kernels), 0
        self.ops_fused = sum(max(0, kernel.operations - 1) for kernel in kernels)
        self.lengths: list[Sequence[int]] = []
        self.keep: Callable[[Build], None] | None = None
        functions = {at: each.for_runs() for at, each in self.encoded.functions.items()}
        self.loaded = Loaded(
            self.encoded.executable, functions, state, runtime(_runtime_code()), resources
        )
        self._read_constants = set(self.encoded.plain_constants)
        self._lock = make_lock()

    def whole(self) -> Build:
        return self

    def run_at(self, lengths: Sequence[int]) -> Run:
        for is_last_try in (False, True):
            try:
                return Run(self.loaded, lengths, current_call.get)
            except Unserved as unserved:
                if unserved.is_too_large or is_last_try:
                    break
            with self._lock:
                self._add_variants(lengths)
        raise self._too_large(lengths)

    def succeed(self, stored: Loaded, lengths: Sequence[Sequence[int]]) -> None:
        """Takes over from a stored form of itself, with all its variants and its packed blocks."""
        for code in stored.codes:
            if code.packed is not None:
                shared(code.packed)
        with self._lock:
            for each in lengths:
                self._add_variants(each)

    def body(self) -> Body:
        executable, read = self.encoded.executable, self._read_constants
        slots = executable.slots.items()
        needed = executable._replace(
            constants={n: x for n, x in executable.constants.items() if n in read},
            slots={(space, n): at for (space, n), at in slots if space != "constant" or n in read},
        )
        functions = {at: each.primitive.compute for at, each in self.encoded.functions.items()}
        return Body(needed, functions, self.loaded.codes[:], _runtime_code())

    def _add_variants(self, lengths: Sequence[int]) -> None:
        table, _ = self.loaded.bound(lengths)
        lacking = [pair for pair in self._sites(table) if not table[pair[0].word + Site.KERNEL]]
        if not lacking:
            return
        threads, constants = self.loaded.resources.threads, self.encoded.executable.constants
        wanted = dict.fromkeys((site.kernel, own) for site, own in lacking)
        self.kernels_compiled += compile_variants(list(wanted), threads)
        variants = {key: each for key in wanted if (each := key[0].serving(key[1]))}
        chosen = [(site, variants[site.kernel, own]) for site, own in lacking]
        packers = {each: packer(each.code) for each in variants.values() if each.prepacked_bytes}
        packing = [(site, variant) for site, variant in chosen if variant in packers]
        jobs = [partial(prepacked, *each, packers[each[1]], constants) for each in packing]
        with progress.stage("packing weights", len(jobs)) as stage:
            packed = in_parallel(list(map(stage.counted, jobs)), threads)
        blocks = dict(zip(packing, packed, strict=True))
        for site, variant in chosen:
            self._read_constants |= site.constants_among(variant.operands)
        self.loaded.add(
            SiteCode(site.word, variant.code, variant.measure, blocks.get((site, variant)))
            for site, variant in chosen
        )
        self.lengths.append(lengths)
        if self.keep:
            self.keep(self)

    def _sites(self, table: Table) -> list[tuple[SiteRecord, tuple[int, ...]]]:
        """Those that run, each with its free lengths."""
        return [
            (site, tuple(table[at + Site.LENGTHS : at + table[at + Site.BYTES] // 8]))
            for site in self.encoded.sites
            if table[(at := site.word) + Site.POINTS]
        ]

    def _too_large(self, lengths: Sequence[int]) -> MemoryError:
        executable, largest = self.encoded.executable, self.encoded.largest
        words, values = (
            executable.table.tolist(),
            executable.formula(lengths[: executable.formula.inputs]),
        )
        for at, value in zip(executable.patched, values, strict=True):
            words[at] = value

        def nbytes(tensor: Tensor) -> int:
            return math.prod(words[tensor.shape]) * tensor.dtype.itemsize

        total = f"{words[Header.ARENA_BYTES] / 2**30:,.1f} GiB of intermediate values"
        blamed = max(filter(None, (largest, *executable.results)), key=nbytes, default=None)
        if blamed is None:
            return MemoryError(f"cannot allocate {total}")
        context = f", the largest among {total}" if blamed is largest else ""
        return cannot_allocate(nbytes(blamed), blamed.description + context)

    def stages(self, run: Run) -> dict[str, Callable[[], str]]:
        def sources() -> list[str]:
            used = dict.fromkeys((site.kernel, own) for site, own in self._sites(run.table))
            return list(dict.fromkeys(kernel.recipe.generate(own).text for kernel, own in used))

        def assembled() -> str:
            with no_fork:
                return "\n".join(assembly(source, self._target) for source in sources())

        return {
            "simplified": self.plan.graph.__str__,
            "loops": partial(plan_text, self.plan),
            "llvm": lambda: "\n\n".join(sources()),
            "assembly": assembled,
        }

    def recorder(self, run: Run, lengths: Sequence[int]) -> Recorder:
        run.use_own_table()
        work = partial(self._work, lengths)
        return NativeRecorder(run, work, self._target, self.loaded.resources.threads)

    def _work(self, lengths: Sequence[int]) -> dict[int, Work]:
        def value(length: Length) -> int:
            return formula_of(self.encoded.symbols, [length])(lengths)[0]

        launches = {
            offset: launch._replace(kernel=launch.kernel.with_lengths(value))
            for offset, launch in self.encoded.launches.items()
        }
        steps = launches | self.encoded.functions
        pairs = zip(sorted(steps), sources(self.plan), strict=True)
        return {at: (steps[at], lines) for at, lines in pairs}
