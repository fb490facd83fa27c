"""Each operator as equivalent subgraphs of others: one file per family."""
