"""Finds attention, however it was written, and has it computed a tile of scores at a time."""
