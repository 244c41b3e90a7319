"""The folder `reproduce/` of a packed run: all that a stranger needs to compute its cells again."""
