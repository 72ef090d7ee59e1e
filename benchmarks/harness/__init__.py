"""Runs workloads in several engines, compares their results and times them."""
