"""A module or package for each format of stored examples. `table` lists them."""
