"""Large tensors are left where they lie, and a model holds stubs in their place."""
