"""Tables in as typed chunks, results out."""
