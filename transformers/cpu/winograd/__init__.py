"""3x3 convolutions by Winograd's minimal filtering, with a quarter of the multiplications.

Each 4x4 patch of the result comes from a 6x6 patch of the input. Both that and the filters are
transformed to 36 points, at each of which the sum over channels is a small matrix product.
A patch whose magnitudes differ too widely for that is computed directly; see `bounds`.
"""
