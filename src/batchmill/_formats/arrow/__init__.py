"""Arrow streams and files, and the folders of them that Hugging Face `datasets` saves."""
