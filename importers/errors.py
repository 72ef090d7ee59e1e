"""Why a model cannot be imported."""

from __future__ import annotations


class ModelFileError(ValueError):
    """A model's file is empty, truncated, foreign, inconsistent or past a limit."""
