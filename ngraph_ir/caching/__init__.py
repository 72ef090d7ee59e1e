"""The disk cache, in a folder of the user's own. A fault in it only costs a recompile."""
