"""Datasets over records, arrays and generators, and views of them."""
