"""From loop IR to machine code, through LLVM."""
