"""Write cases in which the values of inputs decide lengths. It is run like generate.py."""

import numpy as np
from generate import FED, Case, X, main, one


def selections():
    flags = [True, False, True, True, False]
    one("counted_mask", "BooleanMask", [X(5, 3), FED(flags, "bool")], 2)
    one("counted_mask_gradient", "BooleanMask", [X(5), FED(flags, "bool")], grad=[0])
    one("counted_mask_lengths", "BooleanMaskLengths", [FED([2, 0, 3]), FED(flags, "bool")])
    others = FED([False, True, True, False, True], "bool")
    one("counted_unmask", "BooleanUnmask", [FED(flags, "bool"), X(3), others, X(2)])
    one("counted_unique", "Unique", [FED([7, 2, 7, -1, 2], "int64")], 2)


def runs():
    lengths, ids, unsorted = FED([2, 0, 3, 1]), FED([0, 0, 1, 2, 2]), FED([3, 0, 3, 1, 0])
    for kind in "LengthsRangeFill", "LengthsToSegmentIds", "LengthsToRanges":
        one(f"counted_{kind.lower()}", kind, [lengths])
    one("counted_ids_to_lengths", "SegmentIdsToLengths", [FED([0, 0, 3], "int64")])
    one("counted_ids_to_lengths_like", "SegmentIdsToLengths", [ids, X(5, 2)])
    one("counted_lengths_tile", "LengthsTile", [X(4, 3), lengths], grad=[0])
    one("counted_lengths_gather", "LengthsGather", [X(6, 2), lengths, FED([2, 1, 0, 2])])
    ranges = FED([[[0, 1], [2, 2]], [[4, 0], [3, 3]]], "int64")
    one("counted_gather_ranges", "GatherRanges", [X(6), ranges], 2)
    one("counted_pack", "PackSegments", [lengths, X(6, 2)], 2, return_presence_mask=True)
    one("counted_pack_cut", "PackSegments", [lengths, X(6)], max_length=2)
    one("counted_unpack", "UnpackSegments", [lengths, X(4, 3, 2)], grad=[1])
    one("counted_unpack_cut", "UnpackSegments", [lengths, X(4, 2)], max_length=2)
    c = Case("counted_pack_lowest")
    c.save([c.op("PackSegments", [lengths, X(6)], pad_minf=True)], constant=True)
    one("counted_sorted_sum", "SortedSegmentSum", [X(5, 2), ids], grad=[0])
    one("counted_unsorted_mean", "UnsortedSegmentMean", [X(5, 2), unsorted], grad=[0])
    one("counted_unsorted_sum", "UnsortedSegmentSum", [X(5), unsorted], num_segments=6)
    one("counted_sparse_mean", "SparseSortedSegmentMean", [X(4, 2), unsorted, ids])


def shapes():
    x = X(2, 3, 4)
    one("counted_reshape", "Reshape", [x, FED([0, -1, 2], "int64")], 2)
    one("counted_expand", "Expand", [X(3, 1), FED([2, -1, 4], "int64")])
    one("counted_slice", "Slice", [x, FED([0, -3, 0]), FED([-1, -2, 4])])
    one("counted_tile", "Tile", [x, FED([2])], axis=1)
    one("counted_fill", "ConstantFill", [FED([3, 2], "int64")], input_as_shape=1, value=2.0)
    one("counted_top_k", "TopK", [x, FED([2], "int64")], 3)
    one("counted_one_hot", "OneHot", [FED([0, 2], "int64"), FED(3, "int64")])
    one("counted_split", "Split", [x, FED([1, 3])], 2, axis=2)
    one("counted_range", "Range", [FED(7), FED(-2), FED(-3)])


def suppression():
    def case(name, box_classes, splits=None, **args):
        c = Case(f"counted_nms_{name}")
        corners = c.rng.randint(0, 9, (30, box_classes, 2))
        boxes = np.concatenate([corners, corners + c.rng.randint(0, 12, corners.shape)], 2)
        operands = [c.input(c.rng.rand(30, 4)), c.input(boxes.reshape(30, -1).astype(float))]
        c.op("BoxWithNMSLimit", operands + [FED(splits, "float32")] * bool(splits), 6, **args)
        c.save(list(c.net.op[0].output), constant=True)

    case("plain", 4)
    case("images", 4, [17, 0, 13], score_thresh=0.4, nms=0.2, detections_per_im=9)
    new = {"input_boxes_include_bg_cls": 0, "output_classes_include_bg_cls": 0}
    case("no_background", 3, [12, 18], legacy_plus_one=0, detections_per_im=0, **new)
    case("shared_boxes", 1, cls_agnostic_bbox_reg=1, detections_per_im=5)


if __name__ == "__main__":
    main(selections, runs, shapes, suppression)
