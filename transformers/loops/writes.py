"""Where a plan begins to change state."""

from __future__ import annotations

from ngraph_ir.transformers.loops.instructions import Write
from ngraph_ir.transformers.loops.plan import Launch, Place, Plan, Point


def first_write(plan: Plan) -> int:
    """The position of the first step that may write state, or else the count of steps."""
    pointers_to_state: set[int] = set()

    def is_state(place: Place) -> bool:
        is_pointer = place.space == "pointer"
        return place.number in pointers_to_state if is_pointer else place.space == "state"

    for position, step in enumerate(plan.steps):
        if isinstance(step, Point):
            update = pointers_to_state.add if is_state(step.target) else pointers_to_state.discard
            update(step.number)
        elif isinstance(step, Launch) and any(
            isinstance(each, Write) and is_state(step.operands[each.operand])
            for each in step.kernel.instructions
        ):
            return position
    return len(plan.steps)
