"""Text, tables and TFRecords to datasets: readers cut files into rows, and tasks turn rows into records."""
