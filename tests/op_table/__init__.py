"""One record for each public op, and the generic tests that the records drive.

To add an op, put an `OpRecord` (see `record.py`) in the `RECORDS` of a module under `records/`.
A public function that is not an op is listed in `not_ops.py` instead.

The tests choose the lengths of the axes A, B, D, N and REC; a sample states those of any others.
"""
