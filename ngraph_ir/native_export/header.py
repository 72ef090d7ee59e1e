"""Writes the C header. Users' names appear only in string literals, and as cleaned identifiers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from string import Template

from ngraph_ir.native_export.interface import Interface
from ngraph_ir.native_export.records import ERROR_BYTES, Status
from ngraph_ir.transformers.feeding import unique_names
from ngraph_ir.version import __version__

FIRST_WORDS = "/* A model exported by ngraph_ir"
_MEANINGS = {
    Status.OK: "it has worked",
    Status.BAD_ARGUMENT: "a NULL, a count of threads, or a buffer's size or place",
    Status.BAD_PROCESSOR: "this processor cannot run the model",
    Status.BAD_WEIGHTS: "the file is missing, cut, damaged, newer or another model's",
    Status.BAD_LENGTHS: "they are negative, too large or not served",
    Status.BAD_VALUE: "an index is out of range, or an assertion has failed",
    Status.NO_RESOURCES: "there is no memory, or no thread can be started",
}
_THREADS = {
    False: "Any number of threads may call it on one model at once.",
    True: "It changes the model's state, unless it fails. Calls from several threads take turns.",
}
# What could end a literal or a comment, or begin a trigraph, an escape or another comment.
_UNSAFE = re.compile(rb'[^ -~]|["\\?]|(?<=\*)/|/(?=\*)')

_HEADER = Template("""\
$first_words $version for $instruction_set.
   Link its object file with -lm -lpthread. */

#ifndef ${NAME}_NGRAPH_IR_H
#define ${NAME}_NGRAPH_IR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The free lengths, in the order in which a call gives them. It serves:
$served */
$lengths

/* The inputs, which are row-major. */
$inputs

/* The outputs, likewise. */
$outputs

/* What the functions give. */
enum {
$statuses
};

typedef struct ${name}_model ${name}_model;

/* A function that fails puts the cause here, unless it is given NULL for it. */
typedef struct {
    char text[$error_bytes];
} ${name}_error;

typedef struct {
    size_t bytes;
    int64_t rank;
    int64_t lengths[$max_rank];
} ${name}_shape;

typedef struct {
    const void *data;
    size_t bytes; /* exactly those of its shape */
} ${name}_input;

typedef struct {
    void *data;   /* overlaps no input and no other output */
    size_t bytes; /* at least those of its shape */
} ${name}_output;

/* Checks the processor, maps and checks the file of weights, and starts threads - 1 threads. */
int ${name}_create(${name}_model **model, const char *weights, int threads, ${name}_error *error);

/* Gives the shape of each input and each output at these lengths. Either array may be NULL. */
int ${name}_shapes(const ${name}_model *model, const int64_t *lengths,
    ${name}_shape *inputs, ${name}_shape *outputs, ${name}_error *error);

/* Computes all the outputs.
   $threads */
int ${name}_run(${name}_model *model, const int64_t *lengths,
    const ${name}_input *inputs, const ${name}_output *outputs, ${name}_error *error);

/* No call may be in progress. NULL is ignored. */
void ${name}_destroy(${name}_model *model);

#ifdef __cplusplus
}
#endif

#endif
""")


def identifier(name: str) -> str:
    """What is left of a name in ASCII letters, digits and single underscores. It may be empty."""
    return "_".join(re.findall("[A-Za-z0-9]+", name))


def header_text(interface: Interface, instruction_set: str, served: Sequence[str]) -> str:
    capitals, first = interface.prefix.upper(), len(interface.inputs)
    forms = [f"{x.dtype.name} [{', '.join(x.shape)}]" for x in interface.tensors]
    lengths = [""] * len(interface.lengths)
    return _HEADER.substitute(
        first_words=FIRST_WORDS,
        name=interface.prefix,
        NAME=capitals,
        version=__version__,
        instruction_set=instruction_set,
        served="\n".join(f"     {'or ' * bool(n)}{_escaped(x)}" for n, x in enumerate(served)),
        lengths="\n".join(_listed(f"{capitals}_LENGTH", interface.lengths, lengths)),
        inputs="\n".join(_listed(f"{capitals}_INPUT", interface.inputs, forms[:first])),
        outputs="\n".join(_listed(f"{capitals}_OUTPUT", interface.outputs, forms[first:])),
        statuses=",\n".join(
            f"    /* {meaning} */\n    {capitals}_{status.name} = {status.value}"
            for status, meaning in _MEANINGS.items()
        ),
        error_bytes=ERROR_BYTES,
        max_rank=interface.max_rank,
        threads=_THREADS[interface.writes_state],
    )


def _listed(stem: str, names: Sequence[str], notes: Sequence[str]) -> Iterator[str]:
    """A constant for each position and for the count, and the names for an array's initialiser."""
    cleaned = [identifier(name).upper() or "UNNAMED" for name in names]
    yield "enum {"
    for constant, note in zip(unique_names(cleaned), notes, strict=True):
        yield f"    {stem}_{constant}," + f" /* {_escaped(note)} */" * bool(note)
    yield f"    {stem}S"
    yield "};"
    literals = [f'"{_escaped(name)}"' for name in names]
    yield f"#define {stem}S_NAMED {{{', '.join([*literals, 'NULL'])}}}"


def _escaped(text: str) -> str:
    content = text.replace("\0", "\\0").encode(errors="backslashreplace")
    return _UNSAFE.sub(lambda byte: b"\\%03o" % byte[0][0], content).decode()
