"""Job files: their schema, their plan and their run."""
