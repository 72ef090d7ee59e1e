"""Runs a graph in which the data decides lengths, on any back end.

`cutting` cuts it wherever a count must be known. Each `stage` between two cuts is compiled once,
with the counts as free lengths, and `program` takes the stages in turn.
"""
