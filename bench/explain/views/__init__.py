"""Shows an explanation as sentences, tables and a picture."""
