"""The equivalence check: samples, the runtime, comparison, and finding the first bad node."""
