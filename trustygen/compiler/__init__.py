"""The compiler: a pure function from a spec and its files to the bytes that machines get."""
