"""The `Loader`: a feed says what each batch holds, and threads fill the batches ahead of the consumer."""
