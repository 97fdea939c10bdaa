"""Reading examples, splitting them among workers, and drawing batches."""
