"""The commands beside `rewrite`: probe, bench, split, and custom operators."""
