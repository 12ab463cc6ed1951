"""The `Loader`: schedules say what each batch holds, and threads fill the batches ahead of the consumer."""
