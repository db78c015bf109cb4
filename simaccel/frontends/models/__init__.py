"""Built-in models, with seeded weights."""
