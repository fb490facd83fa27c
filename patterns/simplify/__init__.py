"""Equal forms that may cost less. The rewriter takes each where the target says that it does."""
