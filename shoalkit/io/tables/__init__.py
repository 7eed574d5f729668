"""Tables, streamed in batches of rows."""
