"""Sums of products."""

import numpy as np

import ngraph_ir as ng

from ..record import FLOATS, BadInput, Match, OpRecord, Sample, Specials, always, dotted, tensor


def product(x, y, result, **keywords):
    formula = f"{x},{y}->{result}".replace(" ", "")
    return Sample(
        [x, y], result, lambda x, y: np.einsum(formula, x, y), lambda op, x, y: op(x, y, **keywords)
    )


def long_product(layouts, result, *over):
    """The operands are clipped, since the order of the products decides what infinities give."""
    formula = f"{','.join(layouts)}->{result}".replace(" ", "")
    return Sample(
        layouts,
        result,
        lambda *xs: np.einsum(formula, *(np.clip(x, 0, 2) for x in xs)),
        lambda op, *xs: op(*(ng.clip(x, 0, 2) for x in xs), *over),
    )


def quantized(x, bits, block):
    """Along the last dimension. A block's step is the least bfloat16 that holds all of it."""
    blocks = []
    for start in range(0, x.shape[-1], block or x.shape[-1]):
        part = x[..., start : start + (block or x.shape[-1])].astype(np.float32)
        above, below = (np.maximum(each.max(-1, keepdims=True), 0) for each in (part, -part))
        larger, smaller = np.maximum(above, below), np.minimum(above, below)
        step = larger / 127 if bits == 8 else np.maximum(larger / 8, smaller / 7)
        if block:
            step = ((step.view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32)
        blocks.append(np.round(part / np.where(step == 0, 1, step)) * step)
    return np.concatenate(blocks, -1)


def quantizing(bits, block):
    return Sample(
        ["A B"],
        "A B",
        lambda x: quantized(x, bits, block),
        lambda op, x: op(x, bits, "B", block),
        lengths={"B": 37},
    )


RECORDS = [
    OpRecord(
        "quantize",
        [quantizing(4, 8), quantizing(8, None), quantizing(8, 32), quantizing(4, None)],
        [
            BadInput(lambda op: op(tensor(A=2), 5), "8 or 4 bits, not 5"),
            BadInput(lambda op: op(tensor(np.int32, A=2)), "only a float tensor"),
            BadInput(lambda op: op(tensor(A=None)), "it needs a length"),
            BadInput(lambda op: op(tensor(A=2), 8, "A", 0), "block"),
            BadInput(lambda op: op(ng.constant([1, np.nan], {"A": 2})), "NaN or infinity"),
        ],
        gives=always(np.float32),
        match=Match.VALUE,
        blocks_gradient=True,
        dtypes=FLOATS,
    ),
    OpRecord(
        "dot",
        [
            product("A D", "D B", "A B"),
            product("A B", "N B", "A N"),
            product("A B", "B", "A"),
            product("A", "B", "A B", reduction_axes=()),
            product("N D", "D N", ""),
            product("D A N", "N B D", "A B"),
            product("A N D", "D N B", "A N B", reduction_axes="D"),
            product("A D", "D A", "A D", reduction_axes=()),
            long_product(["A D", "N B", "D B"], "A N"),
            long_product(["N A", "A D", "D N"], "N", ["A", "D"]),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), tensor(A=3)), "axis 'A' has length 2 on one side"),
            BadInput(lambda op: op(tensor(A=2), tensor(B=2)), "share no axis"),
            BadInput(lambda op: op(tensor(A=2), tensor(B=2), "A"), "one operand has no such axis"),
            BadInput(lambda op: op(tensor(A=2), tensor(B=2), "B"), "one operand has no such axis"),
            BadInput(lambda op: op(tensor(A=2), tensor(A=2), 0), "by name, not by position"),
            BadInput(lambda op: op(tensor(A=2), tensor(A=2), tensor(A=3)), "axis 'A' has length"),
            BadInput(lambda op: op(tensor(A=2), tensor(A=2), tensor(B=2)), "shares no axis"),
            BadInput(lambda op: op(*[tensor(A=2)] * 2, tensor(B=2), "B"), "only one operand has"),
            BadInput(lambda op: op(*[tensor(A=2)] * 513), "at most 512 operands"),
            BadInput(
                lambda op: op(tensor(A=2), tensor(A=2), "A", reduction_axes="A"),
                "reduction_axes once",
                TypeError,
            ),
        ],
        dotted,
        match=Match.SUMMED,
        specials=Specials.SCATTERED,
    ),
]
