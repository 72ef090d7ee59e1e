"""The public functions of `ng` that have no record, because they compute no tensor of their own."""

NOT_OPS = {
    # Axes
    *("make_axes", "make_axis", "slice_axis"),
    # Writes, which have no value
    *("assign", "doall", "fill", "set_item"),
    # An operand of `dot` alone, which has no value either
    "sparse_placeholder",
    # From graphs to graphs
    *("as_op", "deriv", "jvp", "substitute"),
    # Placement
    "metadata",
    # Files
    *("export_native", "export_onnx", "load", "load_tensors", "save"),
    # Running
    *("computation", "evaluate"),
    # Looking inside
    *("debug_nans", "visualize"),
    # Values, and functions of them
    *("disable_jit", "setting"),
    *("grad", "jit", "tensor", "to_device", "tree_leaves", "tree_map", "value_and_grad"),
}
