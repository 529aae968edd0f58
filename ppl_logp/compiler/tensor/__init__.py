"""The tensor IR: immutable, shared nodes with concrete shapes, in which data are constants."""
