"""Plans in the cache, so that a new process need not read, plan or compile a model."""
