"""Reading users' data into examples, and saying what is wrong with it."""
