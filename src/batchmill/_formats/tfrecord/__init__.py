"""TFRecord files: finding, framing, indexing, decoding and writing them."""
