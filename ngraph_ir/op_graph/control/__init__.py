"""Loops and branches: ops that hold closed, pure graphs as their bodies."""
