"""The entries of TensorFlow's ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.registry import Function, OpEntry, Operators


class _TensorFlowOperators(Operators):
    def __init__(self) -> None:
        super().__init__("TensorFlow", inert=["T", "use_locking", "use_cudnn_on_gpu"])
        # The names of the outputs of each op that has several, by which functions refer to them.
        self.output_names: dict[str, tuple[str, ...]] = {
            "Merge": ("output", "value_index"),
            "Switch": ("output_false", "output_true"),
        }

    def __call__(
        self,
        *op_types: str,
        outputs: Sequence[str] = (),
        **options: Any,
    ) -> Callable[[Function], Function]:
        """Registers a function that builds these ops, for models that are loaded afterwards.

        Its positional parameters are the op's inputs, and its keyword-only ones the attributes. An
        op with several outputs returns a tuple, and lists TensorFlow's names for them in `outputs`.
        """
        add = super().__call__(*op_types, **options)

        def register(function: Function) -> Function:
            @functools.wraps(function)
            def with_one_output(*inputs: Any, **attributes: Any) -> Any:
                result = function(*inputs, **attributes)
                if type(result) in (tuple, list) and len(result) > 1:
                    raise ModelError("its entry gives several outputs, but names none in outputs=")
                return result

            self.output_names.update(dict.fromkeys(op_types, tuple(outputs)))
            add(function if outputs else with_one_output)
            return function

        return register

    def entry(self, op_type: str) -> OpEntry | None:
        """TensorFlow has no versions of an op: a changed one gets a new name."""
        return self.entries.get(op_type, {}).get(0)


tf_op = _TensorFlowOperators()
