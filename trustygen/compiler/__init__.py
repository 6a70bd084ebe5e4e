"""From a spec to the bytes that machines get. It is a pure function of the spec and its files."""
