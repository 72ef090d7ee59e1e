"""The primitives of `ng.linalg`, and the calls of LAPACK that compute them."""
