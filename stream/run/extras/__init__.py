"""`extra=`: fields and columns that join any recipe's batches, without the recipe's knowing."""
